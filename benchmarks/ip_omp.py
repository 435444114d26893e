"""IP-OMP batched through the Gram matrix, beside its formula run an image at a time."""

from __future__ import annotations

import statistics

import torch

from benchmarks.shapes import Shape, hardware, made_up
from ccr_ray.baselines.pursuit import Pursuit, direct_pursuit
from ccr_ray.comparison.runner import timed

CASES = ((Shape(512, 1608, 397), 10, 2000, 4), (Shape(512, 4523, 1000), 50, 200, 1))
ROUNDS = 3


def main() -> None:
    print(f"# IP-OMP\n{hardware()}\n")
    print("| Concepts | k | Batched, images/s | Direct, images/s | x direct | Same choices |")
    print("|---|---|---|---|---|---|")
    for shape, k, many, few in CASES:
        rows, _, concepts = made_up(shape, many)
        x, texts = torch.from_numpy(rows.x), torch.from_numpy(concepts.vectors)
        pursuit, fast, slow, same = Pursuit(texts, k), [], [], 0
        # Rounds interleave the two, so that a busy moment on the machine slows both.
        for turn in range(ROUNDS):
            codes, seconds = timed(pursuit, x)
            fast.append(many / seconds)
            for row in range(turn * few, (turn + 1) * few):
                (chosen, _), seconds = timed(direct_pursuit, texts, x[row], k)
                slow.append(1 / seconds)
                same += chosen == codes.chosen[row].tolist()
        batched, direct = statistics.median(fast), statistics.median(slow)
        print(
            f"| {shape.concepts:,} | {k} | {batched:,.0f} | {direct:.2f} | {batched / direct:,.0f} "
            f"| {same} of {len(slow)} |"
        )


if __name__ == "__main__":
    main()
