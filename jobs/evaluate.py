#!/usr/bin/env python3
"""Compare CCR with its baselines and controls.

    ray job submit jobs/evaluate.py -- --data DATA --concepts FILE --out DIR --max-concepts K

`--help` lists the options. Each also reads the variable CCR_<OPTION>.
"""

from ccr_ray.cli.evaluation import compare
from ccr_ray.cli.jobs import run_job

if __name__ == "__main__":
    run_job(compare)
