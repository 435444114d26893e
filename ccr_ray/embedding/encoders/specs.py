"""The names of encoders, and whether two names mean the same one. No model is loaded."""

from __future__ import annotations

import os

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId

LITE = "lite"
LOCAL = "local-dir:"
HUB = "hf-hub:"
TRANSFORMERS = "hf:"
SIGLIP = "hf:google/siglip-base-patch16-224"
SIGLIP2 = "hf:google/siglip2-base-patch16-224"
_SHORT_NAMES = {"siglip": SIGLIP, "siglip2": SIGLIP2}


def canonical(spec: str) -> str:
    """`spec` as it is recorded: the same from any working directory."""
    spec = spec.strip()
    if spec in _SHORT_NAMES:
        return _SHORT_NAMES[spec]
    if spec.startswith(TRANSFORMERS):
        name = os.path.expanduser(spec.removeprefix(TRANSFORMERS))
        is_folder = os.path.isdir(name) or name.startswith((".", os.sep))
        return TRANSFORMERS + (os.path.abspath(name) if is_folder else name)
    if spec.startswith(LOCAL):
        return LOCAL + os.path.abspath(os.path.expanduser(spec.removeprefix(LOCAL)))
    if spec == LITE or spec.startswith(HUB):
        return spec
    model, colon, tag = spec.partition(":")
    if os.path.isfile(tag):
        return f"{model.replace('/', '-')}:{os.path.abspath(tag)}"
    return model.replace("/", "-") + colon + tag.lower().replace("-", "_")


def differ(one: EncoderId, other: EncoderId) -> bool:
    """Whether these are known to be two encoders. Fingerprints decide, as a folder may move."""
    if one.fingerprint and other.fingerprint:
        return one.fingerprint != other.fingerprint
    if one.spec and other.spec:
        # Files name OpenAI's models with and without the suffix that open_clip needs.
        names = {canonical(spec).replace("-quickgelu:", ":") for spec in (one.spec, other.spec)}
        return len(names) > 1
    return False


def refuse_mixed(one: EncoderId, owner: str, other: EncoderId, other_owner: str) -> None:
    """Refuse inputs from two encoders. Their vectors are not comparable, even at equal widths."""
    if not differ(one, other):
        return
    changed = ", with other weights or preprocessing" if one.spec == other.spec else ""
    raise InputError(
        f"The encoder of {owner} is {one.spec}, but that of {other_owner} is "
        f"{other.spec}{changed}. Vectors from two encoders cannot be compared: use one for both."
    )
