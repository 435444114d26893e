#!/usr/bin/env python3
"""Sweep CCR on any data set.

    ray job submit jobs/tune.py -- --data DATA --concepts FILE --out DIR

`--help` lists the options. Each also reads the variable CCR_<OPTION>.
"""

from ccr_ray.cli.jobs import run_job
from ccr_ray.cli.sweeps import tune

if __name__ == "__main__":
    run_job(tune)
