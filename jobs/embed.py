#!/usr/bin/env python3
"""Embed a data set into a store.

    ray job submit jobs/embed.py -- --data DATA --out STORE

`--help` lists the options. Each also reads the variable CCR_<OPTION>.
"""

from ccr_ray.cli.embed import embed
from ccr_ray.cli.jobs import run_job

if __name__ == "__main__":
    run_job(embed)
