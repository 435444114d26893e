"""Finds the encoder that two inputs share, and refuses inputs from different encoders."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders.specs import canonical, refuse_mixed

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder


@dataclass(frozen=True)
class VectorSource:
    """One of two inputs whose vectors will be compared."""

    name: str
    kind: Literal["images", "text", "store", "ready", "model"]
    encoder: EncoderId = field(default_factory=EncoderId)
    dim: int | None = None  # None if it is not embedded yet


def cpu_encoder(spec: str) -> Encoder:
    """Load an encoder on the CPU, which leaves the GPUs to the workers."""
    from ccr_ray.embedding.encoders.load import load_encoder  # The import takes seconds.

    return load_encoder(spec, "cpu")


def shared_encoder(
    data: VectorSource,
    other: VectorSource,
    flag: str | None,
    default: str = DEFAULT_ENCODER,
    load: Callable[[str], Encoder] = cpu_encoder,
) -> tuple[EncoderId, Encoder | None]:
    """The encoder of both inputs. `flag` is `--encoder`. It is loaded only if it is needed."""
    both = data, other
    for one, partner in (both, both[::-1]):
        if one.dim and not (one.encoder.spec or flag) and partner.kind not in ("ready", "model"):
            raise InputError(
                f"It is not known which encoder made the vectors of {one.name}, and many encoders "
                f"have width {one.dim}. Name it with --encoder (in Python, `encoder`) to use them "
                f"with {partner.name}."
            )
    refuse_mismatch([*both])

    spec = flag or data.encoder.spec or other.encoder.spec
    spec, asked = spec and canonical(spec), "--encoder" if flag else "this run"
    # Where no fingerprint is recorded, names decide, before any weights are downloaded.
    unprinted = [one for one in both if not one.encoder.fingerprint]
    refuse_mismatch([*unprinted, VectorSource(asked, "text", EncoderId(spec))])
    # New images are resized in the same way as the store's, or the model's training images.
    earlier = (one.encoder.whole_strips for one in both if one.kind in ("store", "model"))
    whole_strips = next(earlier, data.kind != "ready")
    # Under another name, such as that of a moved folder, only the weights identify an encoder.
    renamed = flag and any(one.encoder.fingerprint and one.encoder.spec != spec for one in both)
    if data.dim and other.dim and not renamed:
        fingerprint = data.encoder.fingerprint or other.encoder.fingerprint
        precision = data.encoder.precision or other.encoder.precision
        return EncoderId(spec, fingerprint, precision, whole_strips), None
    encoder = load(spec or default).with_whole_strips(whole_strips)
    refuse_mismatch([*both, VectorSource(asked, "text", encoder.id, encoder.dim)])
    return encoder.id, encoder


def refuse_mismatch(sources: list[VectorSource]) -> None:
    for one, other in itertools.combinations(sources, 2):
        refuse_mixed(one.encoder, one.name, other.encoder, other.name)
        if one.dim and other.dim and one.dim != other.dim:
            raise InputError(
                f"The vectors of {one.name} have width {one.dim}, but those of {other.name} have "
                f"width {other.dim}. They come from two encoders. Use the same one for both."
            )


def encoder_for(encoder_id: EncoderId, spec: str | None = None) -> Encoder:
    """The encoder that embeds new images in the same way as a model's. `spec` is `--encoder`."""
    if not (spec or encoder_id.spec):
        raise InputError(
            "The model does not record its encoder, so it cannot embed images. Name it with "
            "--encoder (in Python, `encoder`)."
        )
    model = VectorSource("the model", "model", encoder_id)
    encoder = shared_encoder(VectorSource("the images", "images"), model, spec)[1]
    assert encoder is not None  # There are images to embed.
    return encoder.in_precision(encoder_id.precision)
