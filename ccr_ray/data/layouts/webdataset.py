"""WebDataset shards: tar files in which the files of one sample share a name."""

from __future__ import annotations

import json
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import progress
from ccr_ray.data.archives import DAMAGE, SHARD_NAME, open_stream, tar_members
from ccr_ray.data.layouts.table_columns import USUAL_HEADERS
from ccr_ray.data.limits import MB
from ccr_ray.data.listing import IMAGE_SUFFIXES, escaped, is_junk, locate, stamp_of
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import name_labels, split_within
from ccr_ray.data.tables import match_headers
from ccr_ray.data.text import read_class_names
from ccr_ray.io.storage import Location


@dataclass(slots=True)
class _Sample:
    image: str = ""
    offset: int = 0
    length: int = 0
    label: str | None = None
    group: str | None = None
    fault: str = ""  # why its label file cannot be read


def read_webdataset(root: Location, paths: Sequence[str], encoding: str | None) -> Manifest:
    known = read_class_names([root, locate(root, paths[0]).parent], encoding)
    parts, warnings = [], []
    with progress("Listing shards", len(paths)) as advance:
        for path in paths:
            samples, is_tar, is_complete = _scan(file := locate(root, path))
            if fault := next((sample.fault for sample in samples if sample.fault), None):
                raise InputError(f"{file}: {fault}. Correct it.")
            if not is_tar:
                raise InputError(f"{file} is damaged or not a tar file. Copy it again.")
            if not is_complete:
                warnings.append(f"{file} is truncated. The images after the damage are left out.")
            labels = pa.array([sample.label for sample in samples], pa.string())
            if all(re.fullmatch(r"-1|0|[1-9]\d{0,8}", sample.label or "-1") for sample in samples):
                labels = name_labels(labels, known, file)
            rows = manifest_rows(
                len(samples),
                id=[f"{path}/{sample.image}" for sample in samples],
                path=path,
                label=labels,
                split=split_within(path) or "train",
                group=[sample.group for sample in samples],
                stamp=stamp_of(file),
                kind="tar",
                offset=[sample.offset for sample in samples],
                length=[sample.length for sample in samples],
            )
            parts.append(rows)
            advance(1)
    return make_manifest(root, "webdataset", parts, known).warn(*warnings)


def is_shard(file: Location) -> bool:
    """Whether a tar starts with labelled samples, or has a numbered name and no class folders."""
    samples, *_ = _scan(file, most=2_000)
    folders = {posixpath.dirname(sample.image) for sample in samples}
    is_numbered = SHARD_NAME.search(file.name) is not None
    return any(sample.label for sample in samples) or (is_numbered and len(folders) < 2)


def _scan(file: Location, most: int | None = None) -> tuple[list[_Sample], bool, bool]:
    """The samples with an image, whether the file starts as a tar, and whether it is complete."""
    samples: dict[str, _Sample] = defaultdict(_Sample)
    is_complete = False
    with suppress(*DAMAGE, OSError), open_stream(file) as stream:
        for member in islice(tar_members(tarfile.TarFile(fileobj=stream)), most):
            if not member.isfile() or is_junk(name := escaped(posixpath.normpath(member.name))):
                continue
            folder, base = posixpath.split(name)
            suffix = posixpath.splitext(base)[1].lower()
            # By the format's rule the first dot ends the key: 7.jpg and 7.mask.png are one sample.
            sample = samples[f"{folder}/{base.partition('.')[0]}"]
            if suffix in IMAGE_SUFFIXES:
                if not sample.image or name.count(".") < sample.image.count("."):
                    sample.image, sample.offset, sample.length = (
                        name,
                        member.offset_data,
                        member.size,
                    )
            elif suffix in (".cls", ".cls2", ".class", ".label", ".json") and member.size <= MB:
                stream.seek(member.offset_data)
                if len(content := stream.read(member.size)) == member.size:
                    _read_label(sample, name, content)
        is_complete = True
    with_images = [sample for sample in samples.values() if sample.image]
    return with_images, bool(samples) or is_complete, is_complete


def _read_label(sample: _Sample, name: str, content: bytes) -> None:
    try:
        text = content.decode("utf-8-sig").strip()
        if not name.lower().endswith(".json"):
            sample.label = text or None
        elif text and isinstance(record := json.loads(text), dict):
            values = [
                str(value) if isinstance(value, str | int) else "" for value in record.values()
            ]
            found = {c: values[at] for c, at in match_headers(list(record), USUAL_HEADERS).items()}
            sample.label = sample.label or found.get("label") or None
            sample.group = found.get("group") or None
    except (ValueError, RecursionError) as error:
        sample.fault = f"{name} cannot be read ({error})"
