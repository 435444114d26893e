"""Phrases for what no image can show, such as "a loud caw".

An encoder scores one highly wherever its source is, so its score cannot tell. The words below are
model-written, and English only.
"""

from __future__ import annotations

import re

# Each counts as the phrase's subject: "a harsh call" or "the smell of bread", not "a call center".
_NOUNS = (
    "sound|noises|call|song|voice|caw|chirp|croak|hoot|quack|roar|growl|squawk|hum|buzz|echo|"
    "silence|smell|scent|odou?r|aroma|fragrance|stench|taste|flavou?r|feel|feeling|sense|"
    "atmosphere|ambi[ae]nce|temperature|humidity|climate|lifespan|temperament|personality"
)
_ADJECTIVES = "loud|high-pitched|low-pitched|fragrant|smelly|pungent|humid"
_UNSEEN = re.compile(
    rf"\b(?:(?:{_NOUNS})s?(?=$|[,.;]| (?:of|like|that|when|in|from|and|or|is|to|with)\b)"
    rf"|(?:{_ADJECTIVES})\b)",
    re.IGNORECASE,
)


def cannot_be_seen(phrase: str) -> bool:
    """Whether it names a sound, a smell, a taste or a feeling.

    >>> [cannot_be_seen(p) for p in ("a loud caw", "the smell of bread", "a sound system")]
    [True, True, False]
    """
    return bool(_UNSEEN.search(phrase))
