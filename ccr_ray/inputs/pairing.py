"""Finds the encoder that two inputs share, and refuses inputs from different encoders."""

from __future__ import annotations

import itertools
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders.specs import canonical, refuse_mixed

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VectorSource:
    """One of two inputs whose vectors will be multiplied."""

    name: str
    kind: Literal["images", "text", "store", "ready", "model"]
    encoder: EncoderId = field(default_factory=EncoderId)
    dim: int | None = None  # None while it is still to be embedded

    @property
    def unknown(self) -> bool:
        """Whether it holds vectors and does not say whose."""
        return self.dim is not None and self.encoder.spec is None


def shared_encoder(
    data: VectorSource, other: VectorSource, flag: str | None, default: str = DEFAULT_ENCODER
) -> tuple[EncoderId, Encoder | None]:
    """The encoder of both, given `--encoder`. It is loaded only if it has work to do."""
    for one, partner in ((data, other), (other, data)):
        if one.unknown and not flag and partner.kind in ("images", "text", "store"):
            raise InputError(
                f"It is not known which encoder made the vectors of {one.name}, and many encoders "
                f"have width {one.dim}. Name it with --encoder to use them with {partner.name}."
            )
        if one.unknown and not flag and partner.encoder.spec:
            log.info(
                "Taking %s to be from %s, as %s is.", one.name, partner.encoder.spec, partner.name
            )
    refuse_mismatch([data, other])

    spec = flag or data.encoder.spec or other.encoder.spec
    spec = spec and canonical(spec)
    # Under another name, such as that of a moved folder, only the weights can tell.
    renamed = flag and any(s.encoder.fingerprint and s.encoder.spec != spec for s in (data, other))
    # New images are resized in the same way as the store's, or the model's training images.
    earlier = (s.encoder.whole_strips for s in (data, other) if s.kind in ("store", "model"))
    whole_strips = next(earlier, data.kind != "ready")
    asked = "--encoder" if flag else "this run"
    if data.dim is not None and other.dim is not None and not renamed:
        refuse_mismatch([data, other, VectorSource(asked, "text", EncoderId(spec))])
        fingerprint = data.encoder.fingerprint or other.encoder.fingerprint
        precision = data.encoder.precision or other.encoder.precision
        return EncoderId(spec, fingerprint, precision, whole_strips), None
    # Names that differ are refused before any weights are fetched.
    named_only = [one for one in (data, other) if not one.encoder.fingerprint]
    refuse_mismatch([*named_only, VectorSource(asked, "text", EncoderId(spec))])
    encoder = cpu_encoder(spec or default).with_whole_strips(whole_strips)
    refuse_mismatch([data, other, VectorSource(asked, "text", encoder.id, encoder.dim)])
    return encoder.id, encoder


def refuse_mismatch(sources: list[VectorSource]) -> None:
    for one, other in itertools.combinations(sources, 2):
        refuse_mixed(one.encoder, one.name, other.encoder, other.name)
        if one.dim and other.dim and one.dim != other.dim:
            raise InputError(
                f"The vectors of {one.name} have width {one.dim}, but those of {other.name} have "
                f"width {other.dim}. They come from two encoders: use one for both."
            )


def encoder_for(encoder_id: EncoderId, spec: str | None = None) -> Encoder:
    """The encoder that embeds new images as a model's were. `spec` is `--encoder`."""
    model = VectorSource("the model", "model", encoder_id)
    if not (spec or encoder_id.spec):
        raise InputError("The model does not say which encoder it is for. Name it with --encoder.")
    encoder = shared_encoder(VectorSource("the images", "images"), model, spec)[1]
    assert encoder is not None  # There are images to embed.
    return encoder.in_precision(encoder_id.precision)


def cpu_encoder(spec: str) -> Encoder:
    """On the CPU, which leaves the GPUs to the workers. Importing it takes seconds."""
    from ccr_ray.embedding.encoders.load import load_encoder

    return load_encoder(spec, "cpu")
