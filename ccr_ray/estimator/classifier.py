"""The scikit-learn estimator."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Problem, Rows, SplitConfig
from ccr_ray.data.concepts import ConceptList
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.specs import canonical, refuse_mixed
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.estimator import arguments
from ccr_ray.estimator.concept_labels import concept_labels_of
from ccr_ray.estimator.explanations import Explanations
from ccr_ray.estimator.fitting import fit_calibrated
from ccr_ray.estimator.labels import class_names, encode_labels, load_labels, save_labels
from ccr_ray.estimator.pictures import Pictures
from ccr_ray.estimator.rules import Examples, Rules, examples_of
from ccr_ray.estimator.samples import Samples, embed_pictures, rows_of_embeddings, samples_of
from ccr_ray.evaluation.audit import new_model_folder, save_with_audit
from ccr_ray.evaluation.concept_labels import list_of
from ccr_ray.inputs.candidates import background_for, candidates, class_vectors
from ccr_ray.inputs.sources import NoImages
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import replacing
from ccr_ray.method import config as configs
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)

_BY_NAME = (
    *("radius", "length", "threshold", "rule_size", "discover", "dispersion", "lr_concepts"),
    *("lr_head", "dropout", "epochs", "batch_size", "class_weights"),
)
_FLOATS = (np.float32, np.float64, np.float16)


class ConceptClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """An image classifier that decides from a few named concepts, and shows them.

    X holds pictures (paths, PIL images or pixel arrays) or their embeddings (images x dim, or
    images x regions x dim). docs/python.md is the guide.

    Parameters
    ----------
    concepts : list of phrases, dict from class to phrases, path, or None
        None chooses from the built-in vocabulary. For embeddings of an unknown encoder, it
        discovers patterns instead.
    concept_labels : path, data frame or None
        As for `fit`. A table that names its images reaches every fold whole from here. Without
        `concepts`, its columns are the concepts.
    encoder : str or None
        As `--encoder`. None is `siglip2` for pictures, and unknown for embeddings.
    recipe : str or None
        None is `grounded` for pictures and regions, and `rules` for pooled embeddings.
    radius, length, threshold, rule_size, discover, dispersion, lr_concepts, lr_head, dropout, \
epochs, batch_size, class_weights
        The fields of `TrainConfig`. None leaves the recipe's value, and "none" turns one off.
    settings : dict or None
        Any other fields of `TrainConfig`, by name.
    precision : "float32", "bfloat16" or "int8"
        The arithmetic in which pictures are embedded. The model keeps to it.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : the labels, sorted
    model_ : the `Model`
    n_features_in_ : the width of X, where it held pooled embeddings
    """

    def __init__(
        self,
        concepts: Any = None,
        encoder: str | None = None,
        recipe: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        concept_labels: Any = None,
        radius: float | str | None = None,
        length: int | None = None,
        threshold: float | None = None,
        rule_size: int | str | None = None,
        discover: int | str | None = None,
        dispersion: float | str | None = None,
        lr_concepts: float | None = None,
        lr_head: float | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | str | None = None,
        class_weights: str | None = None,
        settings: Mapping[str, Any] | None = None,
        precision: str = "float32",
    ) -> None:
        self.concepts = concepts
        self.concept_labels = concept_labels
        self.encoder = encoder
        self.recipe = recipe
        self.random_state = random_state
        self.radius = radius
        self.length = length
        self.threshold = threshold
        self.rule_size = rule_size
        self.discover = discover
        self.dispersion = dispersion
        self.lr_concepts = lr_concepts
        self.lr_head = lr_head
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.class_weights = class_weights
        self.settings = settings
        self.precision = precision

    def fit(self, X: Any, y: Any, concept_labels: Any = None) -> Self:
        """Learn from every row. `concept_labels` says which rows show which concepts."""
        for fitted in ("model_", "classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(fitted, None)
        samples = samples_of(X)
        pictures = samples.pictures
        given: Any = pictures or self._embeddings(samples, reset=True)
        labels, numbers = encode_labels(y, len(given))
        classes, listed = class_names(labels), arguments.concept_list(self.concepts)
        spec = arguments.encoder_spec(self.encoder, listed, pictures=pictures is not None)
        taught, table = None, self.concept_labels if concept_labels is None else concept_labels
        if table is not None:
            of_x = (listed.names if listed else None, classes, samples.names(), len(given))
            taught = concept_labels_of(table, *of_x, given_to_fit=concept_labels is not None)
        if listed is None and taught:
            listed = list_of(taught.concepts, None if spec else given.shape[-1])
        if listed is None:  # Without an encoder, no phrase can be compared with X.
            none = None if spec else np.empty((0, given.shape[-1]), np.float32)
            listed = ConceptList(vocabulary() if spec else (), none, origin="vocabulary")
        config = self._config(given, has_phrases=bool(listed.names))
        if taught and not config.rule_size:
            log.warning("Only `grounded` and `rules` learn from `concept_labels`.")

        # All that could be refused without an encoder has been, and embedding may take minutes.
        encoder, background = None, config.regions or listed.vectors is None
        if spec and pictures:
            encoder = arguments.picture_encoder(spec, self.precision, required=True)
        elif spec and (background or listed.vectors is None):
            encoder = arguments.loaded_encoder(spec)
        dim = encoder.dim if encoder and pictures else given.shape[-1]
        arguments.check_width(dim, listed, encoder)
        general = background_for(encoder) if encoder and background else None
        concepts = candidates(listed, classes, encoder, general)
        if encoder and pictures:
            rows = embed_pictures(pictures, encoder, regions=config.regions)
        else:
            rows = rows_of_embeddings(given, encoder.grid if encoder and config.regions else None)
        rows, val = replace(rows, y=numbers), rows.take(slice(0))
        problem = Problem(
            classes=classes,
            train=rows,
            val=val,
            test=None,
            concepts=replace(concepts, labels=taught),
            encoder=encoder.id if encoder else EncoderId(spec),
            images=pictures or NoImages((("row", 0),), len(rows)),
            data_fingerprint="",
            concepts_fingerprint="",
            class_vectors=class_vectors(classes, encoder) if encoder else None,
            # A command that takes validation images from the same pictures will warn of it.
            split_config=SplitConfig(val_digest=val.digest()),
        )
        model = fit_calibrated(problem, config, self._seed())
        if model.names_doubtful:
            log.warning("Most concept names are unconfirmed. Give `concept_labels` to define them.")
        for warning in model.warnings:
            log.warning("%s", warning)
        return self._hold(model, labels, examples_of(model, rows, pictures) if pictures else {})

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row."""
        likeliest = self._logits(X).argmax(dim=1).numpy()
        predictions: NDArray[Any] = self._labels[likeliest]
        return predictions

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated probabilities, with a column for each of `classes_`."""
        logits = self._logits(X)
        return self.model_.probabilities(logits).numpy()[:, self._order]

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The logits before calibration. For two classes, the second's less the first's."""
        logits = self._logits(X).numpy()[:, self._order]
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def transform(self, X: Any) -> NDArray[np.float64]:
        """The codes, images x concepts: zero wherever a concept is not among an image's own."""
        rows, exact = self._read(X)[0], _in_double(self.model_)
        return torch.cat([exact.codes(rows.take(part)) for part in chunks(len(rows))]).numpy()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The concepts, in the order of `transform`'s columns."""
        check_is_fitted(self)
        return np.array(self.model_.concepts, object)

    def explain(self, X: Any) -> Explanations:
        """Why each row gets its prediction. A notebook shows where each concept is seen."""
        rows, samples = self._read(X)
        model, pictures = self.model_, samples.pictures
        encoder = functools.partial(_encoder_of, model)
        if pictures:
            model = with_blanks(model, str(encoder().id.fingerprint), encoder)
        return Explanations.of(model, self._labels, rows, samples.names(), pictures, encoder)

    def rules(self, X: Any = None) -> Rules:
        """Each class's concepts and weights, shown by crops of the training pictures or of X."""
        check_is_fitted(self)
        examples = self._examples
        if X is not None:
            rows, samples = self._read(X)
            if samples.pictures is None:
                raise InputError("`rules` takes its crops from X, which must hold pictures.")
            predicted = replace(rows, y=_logits(self.model_, rows).argmax(dim=1).numpy())
            examples = examples_of(self.model_, predicted, samples.pictures)
        return Rules(self.model_, self._labels, examples)

    def save(self, path: Where, *, overwrite: bool = False) -> None:
        """Write the model's folder, which every `ccr` command takes."""
        check_is_fitted(self)
        folder = new_model_folder(path, overwrite=overwrite)
        with replacing(folder) as new:
            save_with_audit(self.model_, None, new)
            save_labels(new, self.model_.classes, self._labels)

    @classmethod
    def load(cls, path: Where, *, encoder: str | None = None) -> Self:
        """Any model's folder, or a sweep's. `encoder` names one that is unknown or has moved."""
        model = load_model(path)
        if encoder is not None:
            if not model.encoder.fingerprint:  # With one, the weights decide when they load.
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
        # scikit-learn's metrics take columns to be in sorted order, and a model's may not be.
        self._labels, self._order, self._examples = labels, np.argsort(labels), examples
        self.model_, self.classes_ = model, labels[self._order]
        return self

    def _seed(self) -> int:
        seed = self.random_state
        state = check_random_state(seed)
        return int(seed) if isinstance(seed, Integral) else int(state.randint(2**31))

    def _config(self, given: Any, *, has_phrases: bool) -> TrainConfig:
        has_regions = isinstance(given, Pictures) or given.ndim == 3
        config = configs.recipe(self.recipe or ("grounded" if has_regions else "rules"))
        changes = {name: getattr(self, name) for name in _BY_NAME}
        changes = {**(self.settings or {}), **{n: v for n, v in changes.items() if v is not None}}
        if not has_phrases:
            changes.setdefault("discover", changes.get("rule_size") or config.rule_size or 0)
        config = config.updated(changes).refuse_unused(changes)
        if not has_phrases and not config.discover:
            raise InputError(
                "There are no concepts. Give `concepts`, or name the `encoder` of these "
                "embeddings, or let the recipe `rules` or `grounded` `discover` some."
            )
        if not isinstance(given, Pictures) and config.regions != has_regions:
            raise InputError(
                f"X has the shape {given.shape}. The recipe `grounded` takes pictures, or images x "
                "regions x dim embeddings, and the others take pictures, or images x dim."
            )
        return config

    def _embeddings(self, samples: Samples, *, reset: bool) -> NDArray[Any]:
        given = samples.embeddings
        if len(given.shape if hasattr(given, "shape") else np.shape(given)) > 2:
            checked: NDArray[Any] = check_array(given, dtype=_FLOATS, allow_nd=True, input_name="X")
        else:  # Of a single number, nothing is left after scaling to unit length.
            checked = validate_data(
                self, given, reset=reset, dtype=_FLOATS, ensure_min_features=2 if reset else 1
            )
        return checked

    def _read(self, X: Any) -> tuple[Rows, Samples]:
        check_is_fitted(self)
        model, samples = self.model_, samples_of(X)
        if samples.pictures:
            encoder = _encoder_of(model)
            return embed_pictures(samples.pictures, encoder, regions=model.takes_regions), samples
        given = self._embeddings(samples, reset=False)
        model.unit(np.ones_like(given[:1]))  # It refuses a wrong shape.
        return rows_of_embeddings(given, model.grid), samples

    def _logits(self, X: Any) -> Tensor:
        rows = self._read(X)[0]
        return _logits(self.model_, rows)


def _logits(model: Model, rows: Rows) -> Tensor:
    exact = _in_double(model)
    return torch.cat([exact.logits(rows.take(part)) for part in chunks(len(rows))])


def _in_double(model: Model) -> Model:
    """In single precision, a row's last digits depend on the rows beside it."""
    doubled: dict[str, Any] = {name: value.double() for name, value in model.tensors().items()}
    return replace(model, **doubled)


def _encoder_of(model: Model) -> Encoder:
    """The one that embeds new pictures as the model's own were."""
    if model.encoder.spec is None:
        raise InputError(
            "This model learnt from embeddings of an unknown encoder, so it takes no pictures. "
            "Pass `encoder` to ConceptClassifier or to its `load`."
        )
    encoder = arguments.picture_encoder(
        model.encoder.spec, model.encoder.precision, whole_strips=model.encoder.whole_strips
    )
    refuse_mixed(model.encoder, "the model", encoder.id, "these pictures")
    return encoder
