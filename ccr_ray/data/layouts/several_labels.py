"""Labels that are sets of tags, such as "rust, scab", which would each become a class."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ccr_ray.core.errors import some

# Each separator, and the share of the classes that must be sets by it. Names have spaces and
# hyphens of their own, and among many classes some "pickup truck" has a "pickup" and a "truck".
_SEPARATORS = ((r"(?:[^\w .'’-]|\s(?:and|-)\s|(?<!\w)'|'(?!\w))+", 0.0), (r"[^\w.]+|_", 0.2))
_LIST = re.compile(r"\w *\|+ *\w|^\[.*,.*\]$")  # No one name is written so.


def several_labels_warnings(classes: Sequence[str]) -> list[str]:
    """A warning if some of `classes` are made of others, whatever stands between them."""
    for separator, share in _SEPARATORS:
        parts = {
            name: list(filter(None, map(str.strip, re.split(separator, name.casefold()))))
            for name in classes
        }
        sets = _sets(parts) or list(filter(_LIST.search, classes))
        if sets and len(sets) >= share * len(classes):
            return [
                f"Some cells seem to hold several labels: {some(map(repr, sets), 3)}. An image has "
                f"one class, so each such combination is a class of its own ({len(sets):,} of "
                f"{len(classes):,}). If that is not meant, give each image one label, or make a "
                "column of 0 and 1 for one label and name it with --label-column."
            ]
    return []


def _sets(parts: dict[str, list[str]]) -> list[str]:
    """The names whose parts are all classes, or all recur and do not all keep one place.

    In "red circle" and "church/indoor" each part has its place, counted from one end or the other.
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
