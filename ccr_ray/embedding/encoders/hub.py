"""Files from Hugging Face: from the cache if they are there, and refused quickly if nowhere."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.encoders.specs import LITE, SIGLIP

OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_SECONDS_FOR_AN_ANSWER = 8


def cached(repo: str, names: Sequence[str]) -> Path | None:
    """The first of these files that the cache holds."""
    found = (huggingface_hub.try_to_load_from_cache(repo, name) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def check_available(spec: str, repo: str, names: Sequence[str]) -> None:
    """Refuse unless one of these files can be had. A download would retry for minutes first."""
    try:
        if cached(repo, names):
            return
        for name in names:
            try:
                url = huggingface_hub.hf_hub_url(repo, name)
                huggingface_hub.get_hf_file_metadata(url, timeout=_SECONDS_FOR_AN_ANSWER)
                return
            except huggingface_hub.errors.EntryNotFoundError:
                if name == names[-1]:
                    raise
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        raise unavailable(spec, error) from None


def unavailable(spec: str, error: Exception) -> InputError:
    other = "" if spec in (SIGLIP, LITE) else "Pass --encoder siglip to use SigLIP instead. "
    return InputError(
        f"Cannot get the weights of {spec} ({one_line(error)}). {other}To work offline, run "
        f"`ccr fetch-encoder {spec}` on a machine that reaches Hugging Face, and copy its cache "
        "(HF_HOME) here."
    )


def one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 300).rstrip(".") or type(error).__name__
