"""The scikit-learn estimator."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import REGIONS_ENCODER
from ccr_ray.core.problem import EncoderId, Problem, Rows, SplitConfig
from ccr_ray.data.concepts import ConceptList
from ccr_ray.data.names import distinct_classes
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.specs import canonical, refuse_mixed
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.estimator.concept_labels import concept_labels_of
from ccr_ray.estimator.fitting import CONCEPTS, concept_list, fit_calibrated
from ccr_ray.estimator.images import GivenImages
from ccr_ray.estimator.labels import class_name_of, encode_labels, load_labels, save_labels
from ccr_ray.estimator.samples import (
    embed_images,
    image_encoder,
    loaded_encoder,
    row_names,
    rows_of_embeddings,
    samples_of,
)
from ccr_ray.estimator.views import Examples, Explanations, Rules, examples_of
from ccr_ray.evaluation.audit import new_model_folder, save_with_audit
from ccr_ray.evaluation.concept_labels import list_of
from ccr_ray.inputs.candidates import background_for, candidates, class_vectors
from ccr_ray.inputs.pairing import VectorSource, refuse_mismatch, shared_encoder
from ccr_ray.inputs.sources import NoImages, concept_source
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import replacing
from ccr_ray.method import config as configs
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.method.tensors import chunks
from ccr_ray.report.highlights import FreshRegions

log = logging.getLogger(__name__)

_BY_NAME = (
    *("radius", "length", "threshold", "rule_size", "discover", "dispersion", "lr_concepts"),
    *("lr_head", "dropout", "epochs", "batch_size", "class_weights"),
)
_FLOATS = (np.float32, np.float64, np.float16)


@dataclass(eq=False, repr=False)
class ConceptClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """An image classifier that decides from a few named concepts, and shows them.

    X holds images (paths, PIL images or pixel arrays) or their embeddings (images x dim, or
    images x regions x dim). docs/python.md is the guide.

    Parameters
    ----------
    concepts : list of phrases, dict from class to phrases, path, or None
        None chooses from the built-in vocabulary. For embeddings of an unknown encoder, it
        discovers patterns instead.
    concept_labels : path, data frame or None
        As for `fit`. For cross-validation, give a table that names its images here, so that it is
        not split by position. Without `concepts`, its columns are the concepts.
    encoder : str or None
        As `--encoder`. None is `siglip2` for images, and unknown for embeddings.
    recipe : str or None
        None is `grounded` for images and regions, and `rules` for pooled embeddings.
    radius, length, threshold, rule_size, discover, dispersion, lr_concepts, lr_head, dropout, \
epochs, batch_size, class_weights
        The fields of `TrainConfig`. None leaves the recipe's value, and "none" turns one off.
    settings : dict or None
        Any other fields of `TrainConfig`, by name.
    precision : "float32", "bfloat16" or "int8"
        The precision of embedding images. The model uses the same one for new images.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : the labels, sorted
    model_ : the `Model`
    n_features_in_ : the width of X, where it held pooled embeddings
    """

    concepts: Any = None
    encoder: str | None = None
    recipe: str | None = None
    random_state: int | np.random.RandomState | None = 0
    _: KW_ONLY
    concept_labels: Any = None
    radius: float | str | None = None
    length: int | None = None
    threshold: float | None = None
    rule_size: int | str | None = None
    discover: int | str | None = None
    dispersion: float | str | None = None
    lr_concepts: float | None = None
    lr_head: float | None = None
    dropout: float | None = None
    epochs: int | None = None
    batch_size: int | str | None = None
    class_weights: str | None = None
    settings: Mapping[str, Any] | None = None
    precision: str = "float32"

    def fit(self, X: Any, y: Any, concept_labels: Any = None) -> Self:
        """Learn from every row. `concept_labels` says which rows show which concepts."""
        for fitted in ("model_", "classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(fitted, None)
        samples = self._samples(X, reset=True)
        images = samples if isinstance(samples, GivenImages) else None
        labels, numbers = encode_labels(y, len(samples))
        classes = distinct_classes([class_name_of(label) for label in labels])
        listed, taught = self._concepts(X, samples, classes, concept_labels)
        config = self._config(samples, has_phrases=bool(listed.names))
        if taught and not config.rule_size:
            log.warning("Only `grounded` and `rules` learn from `concept_labels`.")

        # Embedding may take minutes, so it comes after the checks that need no encoder.
        identity, encoder = self._encoder(samples, listed, config)
        has_background = config.regions or listed.vectors is None
        general = background_for(encoder) if encoder and has_background else None
        concepts = candidates(listed, classes, encoder, general)
        if encoder and images:
            rows = embed_images(images, encoder, regions=config.regions)
        else:
            rows = rows_of_embeddings(samples, encoder.grid if encoder and config.regions else None)
        rows, val = replace(rows, y=numbers), rows.take(slice(0))
        problem = Problem(
            classes=classes,
            train=rows,
            val=val,
            test=None,
            concepts=replace(concepts, labels=taught),
            encoder=identity,
            images=images or NoImages((("row", 0),), len(rows)),
            class_vectors=class_vectors(classes, encoder) if encoder else None,
            # With this, a command that validates on some of the same images will warn.
            split_config=SplitConfig(val_digest=val.digest()),
        )
        seed, state = self.random_state, check_random_state(self.random_state)
        seed = int(seed) if isinstance(seed, Integral) else int(state.randint(2**31))
        model = fit_calibrated(problem, config, seed)
        if model.names_doubtful:
            log.warning("Most concept names are unconfirmed. Give `concept_labels` to define them.")
        for warning in model.warnings:
            log.warning("%s", warning)
        return self._hold(model, labels, examples_of(model, rows, images) if images else {})

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row."""
        likeliest = self._apply(Model.logits, X).argmax(dim=1).numpy()
        predictions: NDArray[Any] = self._labels[likeliest]
        return predictions

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated probabilities, with a column for each of `classes_`."""
        logits = self._apply(Model.logits, X)
        return self.model_.probabilities(logits).numpy()[:, self._order]

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The logits before calibration. For two classes, the second's minus the first's."""
        logits = self._apply(Model.logits, X).numpy()[:, self._order]
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def transform(self, X: Any) -> NDArray[np.float64]:
        """The codes, images x concepts. A concept that is not found in an image has zero."""
        return self._apply(Model.codes, X).numpy()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The concepts, in the order of `transform`'s columns."""
        check_is_fitted(self)
        return np.array(self.model_.concepts, object)

    def explain(self, X: Any) -> Explanations:
        """Why each row gets its prediction. A notebook shows where each concept is seen."""
        (rows, images), model = self._rows(X), self.model_
        if images:
            encoder = _encoder_of(model)
            model = with_blanks(model, str(encoder.id.fingerprint), lambda: encoder)
            rows = replace(rows, regions=rows.regions or FreshRegions(encoder, images))
        names = row_names(X, images) or [f"row {at}" for at in range(len(rows))]
        parts = (explain_embeddings(model, rows.take(p), names[p]) for p in chunks(len(rows)))
        return Explanations([why for p in parts for why in p], model, self._labels, rows, images)

    def rules(self, X: Any = None) -> Rules:
        """Each class's concepts and weights, with crops of the training images or of X."""
        check_is_fitted(self)
        if X is None:
            return Rules(self.model_, self._labels, self._examples)
        rows, images = self._rows(X)
        if images is None:
            raise InputError("`rules` takes its crops from X, so X must hold images.")
        predicted = replace(rows, y=self.model_.logits(rows).argmax(dim=1).numpy())
        return Rules(self.model_, self._labels, examples_of(self.model_, predicted, images))

    def save(self, path: Where, *, overwrite: bool = False) -> None:
        """Write the model's folder, which every `ccr` command takes."""
        check_is_fitted(self)
        folder = new_model_folder(path, overwrite=overwrite)
        with replacing(folder) as new:
            save_with_audit(self.model_, None, new)
            save_labels(new, self.model_.classes, self._labels)

    @classmethod
    def load(cls, path: Where, *, encoder: str | None = None) -> Self:
        """Open a model's or a sweep's folder. Give `encoder` if it is unknown or has moved."""
        model = load_model(path)
        if encoder is not None:
            if not model.encoder.fingerprint:  # A fingerprint is checked when the weights load.
                refuse_mixed(model.encoder, "the model", EncoderId(encoder), "`encoder`")
            model = replace(model, encoder=replace(model.encoder, spec=canonical(encoder)))
        params = {k: v for k, v in vars(model.params).items() if not model.params.unused([k])}
        changes = {
            name: {key: value for key, value in params.items() if value != vars(recipe)[key]}
            for name, recipe in configs.RECIPES.items()
            if bool(recipe.rule_size) == model.has_rules
        }
        nearest = min(changes, key=lambda name: len(changes[name]))
        estimator = cls(
            [name for name in model.concepts if name not in model.patterns] or None,
            model.encoder.spec,
            nearest,
            model.seed,
            settings=changes[nearest] or None,
            precision=model.encoder.precision or "float32",
        )
        return estimator._hold(model, load_labels(model_folder(path), model.classes), {})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _hold(self, model: Model, labels: NDArray[Any], examples: Examples) -> Self:
        # scikit-learn's metrics expect sorted columns, and a model's classes may not be sorted.
        self._labels, self._order, self._examples = labels, np.argsort(labels), examples
        self.model_, self.classes_ = model, labels[self._order]
        return self

    def _concepts(
        self, X: Any, samples: Any, classes: Sequence[str], given: Any
    ) -> tuple[ConceptList, ConceptLabels | None]:
        """The candidate concepts, and their labels. `given` is `fit`'s `concept_labels`."""
        listed = None if self.concepts is None else concept_list(self.concepts)
        for warning in listed.warnings if listed else ():
            log.warning("%s", warning)
        taught, table = None, self.concept_labels if given is None else given
        if table is not None:
            of_x = (listed.names if listed else None, classes, row_names(X, samples), len(samples))
            taught = concept_labels_of(table, *of_x, given_to_fit=given is not None)
        # Without an encoder, no phrase can be compared with X.
        dim = None if self.encoder or isinstance(samples, GivenImages) else samples.shape[-1]
        if listed is None and taught:
            listed = list_of(taught.concepts, dim)
        elif listed is None:
            none = None if dim is None else np.empty((0, dim), np.float32)
            listed = ConceptList(() if dim else vocabulary(), none, origin="vocabulary")
        return listed, taught

    def _encoder(
        self, samples: Any, listed: ConceptList, config: TrainConfig
    ) -> tuple[EncoderId, Encoder | None]:
        """The encoder of X and the concepts. It is loaded only if it has something to embed."""
        if not isinstance(self.encoder, str | None):
            raise InputError(f"`encoder` is a name such as 'siglip2', not {self.encoder!r:.40}.")
        dim = None if isinstance(samples, GivenImages) else samples.shape[-1]
        x = VectorSource("X", "ready" if dim else "images", dim=dim)
        phrases = concept_source(listed, CONCEPTS)
        identity, loaded = shared_encoder(x, phrases, self.encoder, REGIONS_ENCODER, loaded_encoder)
        if identity.spec is None or not (loaded or config.regions):
            return identity, None
        encoder = loaded_encoder(identity.spec)
        refuse_mismatch([x, VectorSource("the encoder", "text", dim=encoder.dim)])
        if dim is None:
            encoder.in_precision(self.precision, required=True)  # Raises if the machine lacks it.
            encoder = image_encoder(identity.spec, self.precision)
        return encoder.id, encoder

    def _config(self, given: Any, *, has_phrases: bool) -> TrainConfig:
        has_regions = isinstance(given, GivenImages) or given.ndim == 3
        config = configs.recipe(self.recipe or ("grounded" if has_regions else "rules"))
        changes = {name: getattr(self, name) for name in _BY_NAME}
        changes = {**(self.settings or {}), **{n: v for n, v in changes.items() if v is not None}}
        if not has_phrases:
            changes.setdefault("discover", changes.get("rule_size") or config.rule_size or 0)
        config = config.updated(changes).refuse_unused(changes)
        if not has_phrases and not config.discover:
            raise InputError(
                "There are no concepts. Give `concepts`, or name the `encoder` of these "
                "embeddings, or use the recipe `rules` or `grounded` with `discover` above 0."
            )
        if not isinstance(given, GivenImages) and config.regions != has_regions:
            raise InputError(
                f"X has the shape {given.shape}. The recipe `grounded` takes images, or images x "
                "regions x dim embeddings, and the others take images, or images x dim."
            )
        return config

    def _samples(self, X: Any, *, reset: bool) -> Any:
        """`GivenImages`, or an array of embeddings that scikit-learn has checked."""
        given = samples_of(X)
        if isinstance(given, GivenImages):
            return given
        if len(given.shape if hasattr(given, "shape") else np.shape(given)) > 2:
            return check_array(given, dtype=_FLOATS, allow_nd=True, input_name="X")
        # An embedding of one number holds no information once it is scaled to unit length.
        return validate_data(self, given, reset=reset, dtype=_FLOATS, ensure_min_features=1 + reset)

    def _rows(self, X: Any) -> tuple[Rows, GivenImages | None]:
        """X as embedded rows for the fitted model, and its images if it has any."""
        check_is_fitted(self)
        model, samples = self.model_, self._samples(X, reset=False)
        if isinstance(samples, GivenImages):
            return embed_images(samples, _encoder_of(model), regions=model.takes_regions), samples
        model.unit(np.ones_like(samples[:1]))  # Raises for a wrong shape.
        return rows_of_embeddings(samples, model.grid), None

    def _apply(self, method: Callable[[Model, Rows], Tensor], X: Any) -> Tensor:
        """In double precision, because in single a row's last digits depend on its batch."""
        rows = self._rows(X)[0]
        doubled: dict[str, Any] = {name: t.double() for name, t in self.model_.tensors().items()}
        exact = replace(self.model_, **doubled)
        return torch.cat([method(exact, rows.take(part)) for part in chunks(len(rows))])


def _encoder_of(model: Model) -> Encoder:
    """The encoder that embeds new images in the same way as the model's training images."""
    if model.encoder.spec is None:
        raise InputError(
            "This model was trained on embeddings of an unknown encoder, so it cannot take images. "
            "Pass `encoder` to ConceptClassifier or to its `load`."
        )
    encoder = image_encoder(model.encoder.spec, model.encoder.precision, model.encoder.whole_strips)
    refuse_mixed(model.encoder, "the model", encoder.id, "these images")
    return encoder
