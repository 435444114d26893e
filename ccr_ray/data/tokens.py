"""How many tokens CLIP makes of a phrase, counted without loading PyTorch."""

from __future__ import annotations

import functools
import gzip
import html
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from ccr_ray.core.errors import CCRError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

CLIP_TOKENS = 75  # A context of 77, less the marks of the start and the end.
_MERGES = 48_894
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"


def is_cut(phrase: str) -> bool:
    # A token holds at least one byte, so most lists never load the vocabulary.
    return len(phrase.encode()) > CLIP_TOKENS and count_tokens(phrase) > CLIP_TOKENS


def count_tokens(phrase: str) -> int:
    import ftfy

    cleaned = html.unescape(html.unescape(ftfy.fix_text(phrase))).lower()
    return len(_tokenizer().encode(cleaned))


def open_clip_file(name: str) -> Path:
    """A file that open_clip ships. Importing the package itself would import PyTorch."""
    spec = importlib.util.find_spec("open_clip")
    if spec is None or spec.origin is None:
        raise CCRError("open_clip is not installed. Run `pip install open_clip_torch`.")
    return Path(spec.origin).with_name(name)


@functools.cache
def _tokenizer() -> Tokenizer:
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    lines = gzip.decompress(open_clip_file("bpe_simple_vocab_16e6.txt.gz").read_bytes()).decode()
    merges = [(pair[0], pair[1]) for pair in map(str.split, lines.split("\n")[1 : _MERGES + 1])]
    letters = pre_tokenizers.ByteLevel.alphabet()
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECES), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer
