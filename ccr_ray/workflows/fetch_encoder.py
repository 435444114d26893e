"""`ccr fetch-encoder`: put an encoder in the cache."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.inputs.pairing import cpu_encoder


@dataclass(frozen=True)
class FetchedEncoder:
    encoder: str
    fingerprint: str
    dim: int
    notice: str | None


def fetch_encoder(spec: str) -> FetchedEncoder:
    """Download or build an encoder, so that it loads offline from now on."""
    encoder = cpu_encoder(spec)
    encoder.text_tower.encode(["a photo"])  # Some fetch their tokenizer on first use.
    return FetchedEncoder(
        str(encoder.id.spec), str(encoder.id.fingerprint), encoder.dim, encoder.id.notice
    )
