"""The two recipes on all of Fashion-MNIST, with the lite encoder and a model-written list.

    python -m benchmarks.plenty [DATA]

DATA is a store, or the folder of IDX files: by default, that of Debian's dataset-fashion-mnist.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import ccr_ray
from ccr_ray.cluster import connect

TRIALS = 12


def main() -> None:
    print("# Plenty of data")
    data = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")
    if not data.exists():
        print(f"Not measured: Fashion-MNIST is not in {data}.")
        return
    print("| Space | Test | Val | ael | Text drift |\n|---|---|---|---|---|")
    with connect(), tempfile.TemporaryDirectory() as scratch:
        for space in ("default", "paper"):
            best = ccr_ray.tune(
                data,
                concepts=Path(__file__).with_name("fashion_concepts.txt"),
                out=Path(scratch, space),
                space=space,
                trials=TRIALS,
                max_concepts=10,
                max_drift=0.1,
                options=ccr_ray.DataOptions(encoder="lite"),
                sweep=ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{scratch}/mlflow.db"),
            ).best
            assert best.test
            print(
                f"| {space} | {best.test.accuracy:.1%} | {best.val.accuracy:.1%} "
                f"| {best.test.ael:.1f} | {best.test.text_drift:.3f} |",
                flush=True,
            )
    print(f"\n{best.notice}")


if __name__ == "__main__":
    main()
