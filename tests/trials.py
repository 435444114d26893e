"""Made-up trial records, for code that only reads them."""

import uuid

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId
from ccr_ray.method.config import recipe
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.training import Epoch
from ccr_ray.sweep.folder import SweepInfo
from ccr_ray.sweep.objectives import named
from ccr_ray.sweep.space import Limits, load_space
from ccr_ray.sweep.trial import TrialRecord

OBJECTIVES = named(("accuracy", "ael", "text_drift"))


def record(number, accuracy, ael, drift, state="complete", **params):
    val = Metrics(accuracy, ael, ael / 100, drift, drift, drift, 0, accuracy, accuracy)
    return TrialRecord(
        number=number,
        state=state,
        params=recipe(**params),
        curve=() if state == "failed" else (Epoch(2.0, val), Epoch(1.0, val)),
        error="it broke" if state == "failed" else None,
        seconds=2.0,
        ended=1_700_000_000.0 + number,
    )


def header(**changes):
    values = {
        **{"id": uuid.uuid4().hex, "created": 1_700_000_000.0, "trials": 10, "limits": Limits()},
        **{"data": "data.npz", "concepts": "concepts.npz", "encoder": EncoderId()},
        **{"data_fingerprint": "d", "concepts_fingerprint": "c", "options": DataOptions()},
        **{"space": load_space("default"), "base": recipe(), "study_storage": None},
        "tracking_uri": "sqlite:///mlflow.db",
    }
    return SweepInfo(**values | changes)
