"""Run by `make setup`: compiles the trainer's kernels, which would else delay the first sweep."""

from ccr_ray.method.config import recipe
from ccr_ray.method.training import fit
from tests import synthetic

if __name__ == "__main__":
    data, concepts, _ = synthetic.task()
    fit(data, concepts, recipe(epochs=2, min_batches=2, trainer="sparse"))
