"""A folder of picture files, less its masks and thumbnails. A detection set has no classes."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.data import listing
from ccr_ray.data.archives import DAMAGE
from ccr_ray.data.layouts.folder_tables import read_pictures
from ccr_ray.data.manifest import SCHEMA, Manifest
from ccr_ray.data.masks import sort_pictures
from ccr_ray.io.storage import Location

# A format's name -> the extension of its annotation files, and what they hold.
_FORMATS = {
    "YOLO": (
        ".txt",
        rb"\A(?:\xef\xbb\xbf)?\s*\d+(?=.*\.\d)(?:[ \t]+[01]?\.\d[\de-]*|[ \t]+[01]){4,}\s",
    ),
    "Pascal VOC": (".xml", rb"(?s)<annotation\b.*<bndbox>"),
    "LabelMe": (".json", rb'(?s)"shapes"\s*:.*"points"\s*:'),
    "COCO": (".json", rb'(?s)\A(?=.*"category_id"\s*:)(?=.*"(?:bbox|segmentation)"\s*:)'),
}
_NOT_A_CLASS = re.compile(r"(?i)(?:jpe?g|png)?(?:images?|imgs?)|voc\d+")
_FILES_TO_TELL = 12
_BYTES_TO_TELL = 64 * 1024  # of each end


def read_picture_folder(
    root: Location, files: pa.Table, images: pa.Table, options: DataOptions
) -> Manifest | None:
    """As `read_pictures`, for any folder that people keep pictures in."""
    found = sort_pictures(root, images)
    name = next((name for name in _FORMATS if len(images) and _has(root, files, name)), None)
    manifest = None
    if name in (None, "COCO"):  # With one category a picture, a COCO file is a label table.
        with contextlib.suppress(*[InputError] if name else []):
            manifest = read_pictures(root, files, found.pictures, options)
    if name and manifest is None:
        others = pc.invert(pc.ends_with(files["path"], _FORMATS[name][0], ignore_case=True))
        # VOC's lists of splits look like label tables.
        others = pc.and_(others, pc.invert(pc.match_substring(files["path"], "ImageSets/")))
        manifest = read_pictures(root, files.filter(others), found.pictures, options)
    if manifest is None:
        return None

    warnings = list(manifest.warnings)
    for kind, rows in (("masks", found.masks), ("thumbnails", found.thumbnails)):
        left = rows["path"].filter(pc.invert(pc.is_in(rows["path"], manifest.table["path"])))
        if len(left):
            warnings.append(
                f"Left out, being {kind}: {len(left):,}, such as {left[0].as_py()}. If they are "
                "pictures to classify, list them in a label table."
            )
    manifest = replace(manifest, warnings=tuple(warnings))
    if not (name or len(found.masks)) or (manifest.layout == "table" and manifest.classes):
        return manifest
    if len(manifest.classes) < 2 or any(map(_NOT_A_CLASS.fullmatch, manifest.classes)):
        return _without_labels(manifest, name)
    if name:
        warnings.append(
            f"The classes are the folders {some(manifest.classes, 3)}. The {name} annotations "
            "are not read: to use their labels, give a table with the columns path and label."
        )
    return replace(manifest, warnings=tuple(warnings))


def _has(root: Location, files: pa.Table, name: str) -> bool:
    suffix, content = _FORMATS[name]
    paths = listing.with_suffix(files, suffix)["path"]
    for path in paths[:: max(1, len(paths) // _FILES_TO_TELL)].to_pylist():
        file = listing.locate(root, path)
        with contextlib.suppress(OSError, *DAMAGE):
            if not file.is_file():
                continue
            with file.open() as stream:
                head = stream.read(_BYTES_TO_TELL)
                stream.seek(max(len(head), file.size() - _BYTES_TO_TELL))
                if re.search(content, head + stream.read() + b"\n"):
                    return True
    return False


def _without_labels(manifest: Manifest, name: str | None) -> Manifest:
    """Such a set can still be embedded and predicted."""
    kind = f"a detection or segmentation set in {name} format" if name else "a segmentation set"
    labels = pa.repeat(pa.scalar(UNLABELLED, pa.int32()), len(manifest))
    return replace(
        manifest,
        layout="files",
        classes=(),
        table=manifest.table.set_column(SCHEMA.get_field_index("label"), "label", labels),
        open_question=(
            f"{manifest.root} is {kind}: its {'annotations' if name else 'masks'} mark parts of "
            "pictures, and a classifier needs one class a picture. Give a table with the columns "
            "path and label, or crop each object into a folder for its class."
        ),
    )
