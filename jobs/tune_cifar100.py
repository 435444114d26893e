#!/usr/bin/env python3
"""Sweep CCR on CIFAR-100, by default with the paper's concepts and encoder.

    ray job submit jobs/tune_cifar100.py

`--help` lists the options. Each also reads the variable CCR_<OPTION>.
"""

from ccr_ray.cli.jobs import tune_benchmark

if __name__ == "__main__":
    tune_benchmark("cifar100")
