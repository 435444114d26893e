"""Class names as words: matching them, and finding phrases or labels that only repeat them."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ccr_ray.core.errors import some
from ccr_ray.data.names import class_name, words_of

_LEAD = re.compile(
    r"^(?:(?:an?|the) )?(?:(?:photo(?:graph)?|picture|image)s? of )?(?:(?:an?|the|some) )?"
)
_PLURALS = (  # the ending of a plural, and of its singular
    *((r"(?<!s)s", ""), (r"(?:(?<=[sxzo])|(?<=[cs]h))es", ""), ("ies", "y"), ("ves", "f")),
    *(("ves", "fe"), ("men", "man"), ("mice", "mouse"), ("geese", "goose")),
    *(("children", "child"), ("people", "person")),
)
_PARTICIPLE = re.compile(r"(?=.*[aeiouy].*(?:ed|ing)$)(.{3,}?)(?:(?<!e)ed|ing)")
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")
# After one of these, a phrase is still about the class: "scratch marks", but not "traffic light".
_SAME_SUBJECT = re.compile(
    r"in|on|at|of|by|with|from|under|near|and|or|that|areas?|scenes?|view|interior|setting|marks?|"
    r"patterns?|texture|surface|shape|material|image|photo|picture"
)
_UNSPACED = re.compile(r"[\u3040-\u9fff]|[^\u3040-\u9fff]+")  # Each CJK character is a word.
# Separators between labels, each with the share of the classes that must be combinations by it.
# Spaces and hyphens need a share, as "pickup truck" may stand beside "pickup" and "truck".
_SEPARATORS = ((r"(?:[^\w .'’-]|\s(?:and|-)\s|(?<!\w)'|'(?!\w))+", 0.0), (r"[^\w.]+|_", 0.2))
_LIST = re.compile(r"\w *\|+ *\w|^\[.*,.*\]$")  # No single name looks like this.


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

    Such a phrase cannot explain that class, though it may explain another. Whole words match,
    singular or plural, spaced or joined, and with or without -ed or -ing.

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


def several_labels_warnings(classes: Sequence[str]) -> list[str]:
    """A warning if some classes are combinations of others, such as "rust, scab"."""
    for separator, share in _SEPARATORS:
        parts = {
            name: list(filter(None, map(str.strip, re.split(separator, name.casefold()))))
            for name in classes
        }
        sets = _combinations(parts) or list(filter(_LIST.search, classes))
        if sets and len(sets) >= share * len(classes):
            return [
                f"Some cells seem to hold several labels: {some(map(repr, sets), 3)}. An image has "
                f"one class, so each such combination is a class of its own ({len(sets):,} of "
                f"{len(classes):,}). If that is not meant, give each image one label, or make a "
                "column of 0 and 1 for one label and name it with --label-column."
            ]
    return []


def _combinations(parts: dict[str, list[str]]) -> list[str]:
    """The names whose parts are all classes, or all recur with one of them changing position.

    In "red circle" and "church/indoor" each part keeps its position, counted from either end.
    """
    if any(len(own) == 2 and own[0] == own[1] and own[0].isdigit() for own in parts.values()):
        return []  # grades such as 3+3 and 3+4
    uses = Counter(part for own in parts.values() for part in set(own))
    alone = {own[0] for own in parts.values() if len(own) == 1}
    from_start, from_end = defaultdict(set), defaultdict(set)
    for own in parts.values():
        for at, part in enumerate(own):
            from_start[part].add(at)
            from_end[part].add(len(own) - at)
    moving = {part for part in uses if len(from_start[part]) > 1 and len(from_end[part]) > 1}
    return [
        name
        for name, own in parts.items()
        if len(own) > 1
        and (alone.issuperset(own) or (moving & set(own) and all(uses[part] > 1 for part in own)))
    ]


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
    """The letters of `text` without "a photo of" and the like, then each possible singular."""
    return _singulars(_without_lead(text))


def _singulars(key: str) -> list[str]:
    if len(key) <= 2 or not key.endswith(("s", "en", "e")):
        return [key]
    return list(dict.fromkeys([key, *(re.sub(f"{end}$", one, key) for end, one in _PLURALS)]))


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
    """Each run of words, joined, that has at most `longest` letters and modifies no later noun."""
    words = [part for word in words_of(phrase) for part in _UNSPACED.findall(word)]
    for start in range(len(words)):
        run = ""
        for word, following in itertools.zip_longest(words[start:], words[start + 1 :]):
            if len(run := run + word) > longest:
                break
            is_last = not following or _SAME_SUBJECT.fullmatch(following)
            is_subject = is_last or _PARTICIPLE.fullmatch(word)
            if is_subject and (run not in ("a", "an", "the") or len(words) == 1):
                yield run
