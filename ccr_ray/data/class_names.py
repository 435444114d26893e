"""Class names as words, and the concept phrases that say no more than a class name does."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from ccr_ray.data.names import words_of

_LEAD = re.compile(
    r"^(?:(?:an?|the) )?(?:(?:photo(?:graph)?|picture|image)s? of )?(?:(?:an?|the|some) )?"
)
_PLURALS = (
    (r"(?<!s)s$", ""),
    (r"(?:(?<=[sxzo])|(?<=[cs]h))es$", ""),
    (r"ies$", "y"),
    (r"ves$", "f"),
    (r"ves$", "fe"),
    (r"men$", "man"),
    (r"mice$", "mouse"),
    (r"geese$", "goose"),
    (r"children$", "child"),
    (r"people$", "person"),
)


def readable_class_name(name: str) -> str:
    """A class name as words, for a prompt.

    >>> readable_class_name("a/apartment_building/outdoor")
    'apartment building outdoor'
    >>> readable_class_name("001.Black_footed_Albatross")
    'Black footed Albatross'
    """
    return " ".join(re.split(r"[\s_/]+", _without_ids(name))).strip() or name


def restates_class(phrase: str, classes: Sequence[str]) -> str | None:
    """The class that `phrase` only restates, if any.

    Case, punctuation, a plural, an article and "a photo of" add nothing. Any other word does:
    "dogs" restates the class dog, and "a dog collar" does not.
    """
    index = _index(tuple(classes))
    return next((index[key] for key in _keys(phrase) if key in index), None)


def match_class(name: str, classes: Sequence[str]) -> str | None:
    """The class that a concept list means by `name`, whatever its case, underscores or plural.

    >>> match_class("Aquarium Fishes", ["apple", "aquarium_fish"])
    'aquarium_fish'
    """
    if name in classes:
        return name
    return restates_class(readable_class_name(name), classes) or restates_class(name, classes)


@functools.lru_cache(maxsize=4)
def _index(classes: tuple[str, ...]) -> dict[str, str]:
    index: dict[str, str] = {}
    # Whole names come first, so that "shirt" finds Shirt before "shirt/blouse".
    for name in classes:
        index.setdefault(_keys(readable_class_name(name))[0], name)
    for name in classes:
        bare = re.sub(r"\s*\(.*\)$", "", _without_ids(name))
        # Commas list synonyms, and what follows a slash qualifies the name.
        for form in (readable_class_name(name), *bare.split(","), bare.partition("/")[0]):
            for key in _keys(form):
                index.setdefault(key, name)
    index.pop("", None)
    return index


def _without_ids(name: str) -> str:
    """Without Places365's letter, CUB's number, or a WordNet id."""
    name = re.sub(r"^/?([a-z])/(?=\1)|^[0-9]{1,4}\.(?=[^\W\d])|^n[0-9]{8}[-_ ]", "", name.strip())
    return re.sub(r" \(n[0-9]{8}\)$", "", name)


def _keys(text: str) -> list[str]:
    """The letters of `text` without its lead, followed by each singular that they could have."""
    words = " ".join(words_of(text))
    key = _LEAD.sub("", words).replace(" ", "")
    singulars = (re.sub(plural, singular, key) for plural, singular in _PLURALS)
    return list(dict.fromkeys([key, *singulars])) if len(key) > 2 else [key]
