"""JSON and JSON Lines as flat records, without the nesting that labelling tools export."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ccr_ray.data.listing import names_image
from ccr_ray.data.names import split_named
from ccr_ray.data.text import cell_text, lines_of, parse_json
from ccr_ray.io.storage import Location

Record = dict[str, list[str]]  # Each key's values, as text.


def json_records(file: Location, text: str) -> tuple[str, Iterator[tuple[int, Record | None]]]:
    """What the numbers count ("line" or "item"), and the numbered records. None is no object."""
    is_list = re.match(r"\s*\[", text)
    if is_list or (file.suffix == ".json" and not re.match(r"\s*\{.*\}\s*\n\{", text[:100_000])):
        return "item", enumerate(map(_flattened, _items(parse_json(text, file))), 1)
    return "line", (
        (number, _flattened(parse_json(line.rstrip(), file, first_line=number)))
        for number, line in enumerate(lines_of(text), 1)
        if line.strip() and not line.lstrip().startswith("//")
    )


def _flattened(record: Any) -> Record | None:
    """A nested key counts unless a shallower key has the same name."""
    if not isinstance(record, dict):
        return None
    flat: Record = {}
    # Label Studio exports a model's predictions and unfinished drafts beside the labels.
    level = [pair for pair in record.items() if pair[0] not in ("predictions", "drafts")]
    while level:
        above = set(flat)
        deeper: list[tuple[str, Any]] = []
        for key, value in level:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    deeper += item.items()
                elif key not in above and not isinstance(item, list):
                    flat.setdefault(key, []).append(cell_text(item))
        level = deeper
    return flat


def _items(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if {"images", "annotations", "categories"} <= value.keys():
        try:
            return _coco(value)
        except (KeyError, TypeError):
            return []
    if isinstance(labels := value.get("labels"), dict):  # FiftyOne
        names = dict(enumerate(value.get("classes") or ()))
        return [
            {"image": image, "label": names.get(label, label) if isinstance(label, int) else label}
            for image, label in labels.items()
        ]
    lists = {key: held for key, held in value.items() if isinstance(held, list) and held}
    if records := {key: held for key, held in lists.items() if isinstance(held[0], dict)}:
        if all(map(split_named, records)):
            return [{"split": key, "item": item} for key, held in records.items() for item in held]
        return max(records.values(), key=len)
    if lists and len(lists) == len(value) and not any(map(names_image, value)):
        # {"cat": ["1.jpg"]}, or {"train": ["1.jpg"]}
        return [{"image": image, "key": key} for key, held in value.items() for image in held]
    if all("." in key for key in value):  # {"1.jpg": "cat"}
        return [
            {"image": image, **(held if isinstance(held, dict) else {"label": held})}
            for image, held in value.items()
        ]
    return [value]


def _coco(value: dict[str, Any]) -> list[dict[str, Any]]:
    names = {category["id"]: category["name"] for category in value["categories"]}
    labels = defaultdict(list)
    for annotation in value["annotations"]:
        labels[annotation["image_id"]].append(names[annotation["category_id"]])
    return [{"path": image["file_name"], "label": labels[image["id"]]} for image in value["images"]]
