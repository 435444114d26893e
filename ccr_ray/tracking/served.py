"""The MLflow pyfunc of a CCR model. MLflow runs this file to load it, so nothing is pickled."""

from __future__ import annotations

from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # Logged models import these from whichever ccr_ray a process already has: keep the names.
        from ccr_ray.method.saved import load_model
        from ccr_ray.tracking.responder import Responder

        self._responder = Responder(load_model(context.artifacts["model"]))

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        # MLflow checks no input against that hint. `Responder` takes several types.
        return self._responder.answer(model_input, **params or {})


set_model(ServedModel())
