import dataclasses
from types import SimpleNamespace

import pytest

from ccr_ray.core.concepts import Concepts
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.method.config import recipe
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report import gallery
from ccr_ray.sweep.space import load_space
from tests import layouts, synthetic
from tests.browser import chromium_page
from tests.report import reports
from tests.trials import header, record

SIZES = (60, 20, 20)


class Photos:
    """It remembers which were opened."""

    def __init__(self):
        self.opened = set()

    def name(self, position):
        return f"{position}.png"

    def open(self, position):
        self.opened.add(position)
        return layouts.make_image(position % 4, position).resize((48, 32))


@pytest.fixture(scope="module")
def page():
    with chromium_page() as page:
        events = []
        page.on("pageerror", events.append)
        page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or events.append(r))
        yield page
        assert events == []


@pytest.fixture(scope="session")
def rules(tmp_path_factory, tiny_clip):
    """A small cross-validated sweep of rules, with two objectives, images and maps."""
    encoder = cpu_encoder(tiny_clip)
    arrays, listed = synthetic.arrays(classes=4, dim=encoder.dim, sizes=SIZES, noise=1.8)
    concepts = Concepts(tuple(listed["names"].tolist()), listed["embeddings"])
    problem = reports.problem_of(arrays, concepts, Photos())
    config = recipe("rules", epochs=1, rule_size=3)
    model = fit(TrainingSet.of(problem), concepts, config, seed=0)
    model = dataclasses.replace(model, encoder=encoder.id, temperature=1.7)
    space = load_space("default").model_copy(update={"objectives": ("accuracy", "relevance")})
    records = [
        reports.with_metrics(record(n, accuracy, 13.26, 0.1), relevance=0.5, key_was_prior=True)
        for n, accuracy in enumerate([0.8, 0.8, 0.5])
    ]
    info = header(space=space, folds=4, rounded=True, data="/old/place/photos")
    folder = tmp_path_factory.mktemp("rules")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gallery, "_MOST_EMBEDDED", sum(SIZES))  # enough for every map
        file = reports.write(folder, info, records, records[0], model, problem)
    return SimpleNamespace(file=file, model=model, problem=problem, encoder=encoder, info=info)
