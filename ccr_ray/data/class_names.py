"""Class names as words, and the concept phrases that say no more than a class name does."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ccr_ray.data.names import class_name, words_of

_LEAD = re.compile(
    r"^(?:(?:an?|the) )?(?:(?:photo(?:graph)?|picture|image)s? of )?(?:(?:an?|the|some) )?"
)
_PLURALS = tuple(
    (re.compile(plural), singular)
    for plural, singular in (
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
)
_PARTICIPLE = re.compile(r"(?=.*[aeiouy].*(?:ed|ing)$)(.{3,}?)(?:(?<!e)ed|ing)")
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")
# Words that name no other thing when they follow a class's name.
_NO_THING = frozenset(
    [
        "in",
        "on",
        "at",
        "of",
        "by",
        "with",
        "from",
        "under",
        "near",
        "and",
        "or",
        "that",
        "area",
        "areas",
        "scene",
        "scenes",
        "view",
        "interior",
        "setting",
        "mark",
        "marks",
        "pattern",
        "patterns",
        "texture",
        "surface",
        "shape",
        "material",
        "image",
        "photo",
        "picture",
    ]
)
_UNSPACED = re.compile(r"[\u3040-\u9fff]|[^\u3040-\u9fff]+")  # Chinese and Japanese: a word a sign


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


def restating(phrases: Iterable[str], classes: Sequence[str]) -> dict[str, list[str]]:
    """For each class that has any, the phrases that describe the class itself.

    Such a phrase explains nothing of that class, though it may of another. A thing that is only
    named after the class is not one. Words count whole, in any number, spaced or joined, and with
    or without -ed or -ing.

    >>> restating(["scratch marks", "heavy traffic", "a traffic light"], ["traffic", "scratches"])
    {'scratches': ['scratch marks'], 'traffic': ['heavy traffic']}
    """
    named: dict[str, dict[str, None]] = {}
    for name in classes:
        for key in (key for form in _forms(name) for key in _stems(_without_lead(form))):
            named.setdefault(key, {})[name] = None
    named.pop("", None)
    longest = max(map(len, named), default=0) + len("ning")
    found: dict[str, list[str]] = {}
    for phrase in phrases:
        keys = (key for run in _runs(phrase, longest) for key in _stems(run))
        for name in dict.fromkeys(name for key in keys for name in named.get(key, ())):
            found.setdefault(name, []).append(phrase)
    return found


def match_class(name: str, classes: Sequence[str]) -> str | None:
    """The class that a concept list means by `name`, whatever its case, underscores or plural.

    >>> match_class("Aquarium Fishes", ["apple", "aquarium_fish"])
    'aquarium_fish'
    """
    for spelling in (name, class_name(name)):
        if spelling in classes:
            return spelling
    return restates_class(readable_class_name(name), classes) or restates_class(name, classes)


@functools.lru_cache(maxsize=4)
def _index(classes: tuple[str, ...]) -> dict[str, str]:
    index: dict[str, str] = {}
    # Whole names come first, so that "shirt" finds Shirt before "shirt/blouse".
    for name in classes:
        index.setdefault(_keys(readable_class_name(name))[0], name)
    for name in classes:
        for key in (key for form in _forms(name) for key in _keys(form)):
            index.setdefault(key, name)
    index.pop("", None)
    return index


def _forms(name: str) -> tuple[str, ...]:
    """What a class is called. Commas list synonyms, and what follows a slash qualifies the name."""
    bare = re.sub(r"\s*\(.*\)$", "", _without_ids(name))
    return (readable_class_name(name), *bare.split(","), bare.partition("/")[0])


def _without_ids(name: str) -> str:
    """Without Places365's letter, CUB's number, or a WordNet id."""
    name = re.sub(r"^/?([a-z])/(?=\1)|^[0-9]{1,4}\.(?=[^\W\d])|^n[0-9]{8}[-_ ]", "", name.strip())
    return re.sub(r" \(n[0-9]{8}\)$", "", name)


def _without_lead(text: str) -> str:
    return _LEAD.sub("", " ".join(words_of(text))).replace(" ", "")


def _keys(text: str) -> list[str]:
    """The letters of `text` without its lead, followed by each singular that they could have."""
    return _singulars(_without_lead(text))


def _singulars(key: str) -> list[str]:
    if len(key) <= 2 or not key.endswith(("s", "en", "e")):
        return [key]
    return list(dict.fromkeys([key, *(plural.sub(one, key) for plural, one in _PLURALS)]))


def _stems(key: str) -> list[str]:
    """Its singulars, or what it could be without -ed or -ing: "pitted" gives "pit"."""
    if not (found := _PARTICIPLE.fullmatch(key)):
        return _singulars(key)
    stem = found[1]
    # After one short vowel and one consonant, as in "caring", an e was lost: that is no "car".
    if _SHORT_SYLLABLE.fullmatch(stem):
        return [key, f"{stem}e"]
    return [key, stem, stem[:-1] if stem[-1] == stem[-2] else f"{stem}e"]


def _runs(phrase: str, longest: int) -> Iterator[str]:
    """The letters of each run of words, up to `longest`, that does not just qualify the next."""
    words = [part for word in words_of(phrase) for part in _UNSPACED.findall(word)]
    for start in range(len(words)):
        run = ""
        for word, following in itertools.zip_longest(words[start:], words[start + 1 :]):
            if len(run := run + word) > longest:
                break
            is_subject = not following or following in _NO_THING or _PARTICIPLE.fullmatch(word)
            if is_subject and (run not in ("a", "an", "the") or len(words) == 1):
                yield run
