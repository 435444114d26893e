"""Finds files in the Hugging Face cache or on the hub, and fails quickly if neither has them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import huggingface_hub

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.encoders.specs import LITE, SIGLIP, SIGLIP2

OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TIMEOUT = 8  # seconds


def cached(repo: str, names: Sequence[str]) -> Path | None:
    """The first of these files that the cache holds."""
    found = (huggingface_hub.try_to_load_from_cache(repo, name) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def check_available(spec: str, repo: str, names: Sequence[str]) -> None:
    """Refuse unless one of these files can be fetched. A download would retry for minutes first."""
    with fetching(spec):
        if cached(repo, names):
            return
        for name in names:
            with suppress(huggingface_hub.errors.EntryNotFoundError):
                url = huggingface_hub.hf_hub_url(repo, name)
                huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT)
                return
        raise FileNotFoundError(f"{repo} has no {names[0]}")


@contextmanager
def fetching(spec: str) -> Iterator[None]:
    """Turns a failure to fetch this encoder into an error that says what to do."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        raise unavailable(spec, error) from None


def unavailable(spec: str, error: Exception) -> InputError:
    # The hub wraps some refusals in an error that says only that the file is not in the cache.
    for cause in (error, error.__cause__):
        if isinstance(cause, huggingface_hub.errors.GatedRepoError):
            return InputError(
                f"{spec} is gated. Accept its terms on its page at Hugging Face, then set "
                "HF_TOKEN to a token of that account, or run `hf auth login`."
            )
        response = getattr(cause, "response", None)
        if getattr(response, "status_code", None) == HTTPStatus.TOO_MANY_REQUESTS:
            return InputError(
                f"Hugging Face is limiting this machine's requests (429), so {spec} cannot be "
                "fetched now. Wait a few minutes and run the command again, or set HF_TOKEN: an "
                "account has a higher limit. Files that have arrived are kept."
            )
    other = "" if spec in (SIGLIP, SIGLIP2, LITE) else "You can use --encoder siglip2 instead. "
    return InputError(
        f"Cannot get the weights of {spec} ({one_line(error)}). {other}To work offline, run "
        f"`ccr fetch-encoder {spec}` on a machine that reaches Hugging Face, and copy its cache "
        "(HF_HOME) here."
    )


def one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 300).rstrip(".") or type(error).__name__
