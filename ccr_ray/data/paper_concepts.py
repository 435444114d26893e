"""The paper's five concept lists, downloaded once and checked."""

from __future__ import annotations

import hashlib
import http.client
import logging
import urllib.request

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.home import ccr_home
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

# Generated with GPT-3 by Oikarinen et al., as republished under the MIT licence in r-zip/ip-omp.
SOURCE = (
    "https://raw.githubusercontent.com/r-zip/ip-omp/"
    "982f1f1e7b385180caef01f2afc6dcef5beaac6f/ip_omp/concept_sets"
)
SHA256 = {
    "cifar10": "b785c1ba40ef11d3f10b0ca744893882097b63d82518dc203e174742e0e890eb",
    "cifar100": "022a1365824058b86bb4d9d6be4751b5e6def7e183f7820b6467343edacf6836",
    "cub": "e5034ccfbc1c94443544933df7697e993cadbdfa80ee48c6532165801bd924bc",
    "imagenet": "ffc2ae37cdaa3972e0b07449bf057d75e1f3a260d0fc2476f71db33984f100a7",
    "places365": "2ea58ec861b1dc7cc428161012fcc15e40d8789b3c01afc623e43fd240524088",
}
_TIMEOUT_SECONDS = 20


def paper_concepts(name: str, *, source: str = SOURCE) -> Location:
    """The paper's list for a benchmark, in `CCR_HOME/concepts`. A copy there needs no network."""
    if name not in SHA256:
        raise InputError(f"The paper has no concept list for {name!r}. {suggest(name, SHA256)}")
    file = Location.of(ccr_home() / "concepts" / f"{name}.txt")
    url = f"{source.rstrip('/')}/{name}.txt"
    if file.is_file():
        # It may be someone's edit, so it is never overwritten.
        if hashlib.sha256(file.read_bytes()).hexdigest() != SHA256[name]:
            raise InputError(
                f"{file} is not the paper's list: its SHA-256 checksum differs. Remove it to have "
                f"{url} downloaded again, or give it as --concepts to use it as it is."
            )
        return file
    by_hand = f"Download {url} yourself and save it as {file}, or give your own list as --concepts."
    log.info("Downloading the paper's concepts from %s", url)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(MAX_CONCEPT_FILE_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download the paper's concepts ({error}). {by_hand}") from None
    if hashlib.sha256(content).hexdigest() != SHA256[name]:
        raise InputError(f"The download has the wrong checksum. A proxy may be at fault. {by_hand}")
    file.write_bytes(content)
    return file
