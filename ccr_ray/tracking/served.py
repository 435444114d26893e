"""The MLflow pyfunc of a CCR model. MLflow runs this file to load it, so nothing is pickled."""

from __future__ import annotations

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from ccr_ray.method.saved import load_model
from ccr_ray.tracking.responder import Responder


class ServedModel(PythonModel):
    # MLflow can validate one type of input, and this takes several. `Responder` checks them.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._responder = Responder(load_model(context.artifacts["model"]))

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        return self._responder.answer(model_input)


set_model(ServedModel())
