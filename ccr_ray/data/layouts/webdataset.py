"""WebDataset shards: tar files in which the files of one sample share a name."""

from __future__ import annotations

import json
import posixpath
import re
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import progress
from ccr_ray.data.archives import DAMAGE, SHARD_NAME, open_stream, whole_tar
from ccr_ray.data.layouts.lists import name_labels, read_class_names
from ccr_ray.data.layouts.table_columns import USUAL_HEADERS
from ccr_ray.data.limits import MB
from ccr_ray.data.listing import IMAGE_SUFFIXES, escaped, in_junk, locate, stamp_of
from ccr_ray.data.manifest import Manifest, manifest_rows, named_manifest
from ccr_ray.data.names import split_within
from ccr_ray.data.tables import match_headers
from ccr_ray.io.storage import Location

_MEMBERS_TO_TELL = 2_000
_LABEL_SUFFIXES = (".cls", ".cls2", ".class", ".label")


@dataclass(slots=True)
class _Sample:
    image: str = ""
    offset: int = 0
    length: int = 0
    label: str | None = None
    group: str | None = None


def read_webdataset(root: Location, paths: Sequence[str], encoding: str | None) -> Manifest:
    known = read_class_names([root, locate(root, paths[0]).parent], encoding=encoding)
    parts, names = [], []
    warnings: list[str] = []
    with progress("Listing shards", len(paths)) as advance:
        for path in paths:
            file = locate(root, path)
            samples = _scan(file, warnings)
            labels = [sample.label for sample in samples]
            if all(label is None or re.fullmatch(r"-1|0|[1-9]\d{0,8}", label) for label in labels):
                numbers = pa.chunked_array([labels], pa.string()).cast(pa.int64())
                names.append(name_labels(numbers, known, file))
            else:
                names.append(pa.chunked_array([labels], pa.string()))
            parts.append(
                manifest_rows(
                    len(samples),
                    id=[f"{path}/{sample.image}" for sample in samples],
                    path=path,
                    kind="tar",
                    stamp=stamp_of(file),
                    split=split_within(path) or "train",
                    group=[sample.group for sample in samples],
                    offset=[sample.offset for sample in samples],
                    length=[sample.length for sample in samples],
                )
            )
            advance(1)
    return named_manifest(root, "webdataset", parts, names, known=known, warnings=warnings)


def is_shard(file: Location) -> bool:
    """Whether a tar is a shard, by its labels or its numbered name, and no archive of folders."""
    samples: dict[str, _Sample] = {}
    with suppress(*DAMAGE, OSError), ExitStack() as closing:
        tar = closing.enter_context(tarfile.open(fileobj=open_stream(file, closing), mode="r:"))
        for member in islice(tar, _MEMBERS_TO_TELL):
            if member.isfile() and not in_junk(member.name):
                with suppress(InputError):
                    _add(samples, member, tar, file)
    if any(sample.image and sample.label for sample in samples.values()):
        return True
    folders = {posixpath.dirname(sample.image) for sample in samples.values() if sample.image}
    return len(folders) < 2 and SHARD_NAME.search(file.name) is not None


def _scan(file: Location, warnings: list[str]) -> list[_Sample]:
    """The samples of one shard that have an image, as far as the shard is whole."""
    samples: dict[str, _Sample] = {}
    try:
        with ExitStack() as closing:
            tar = tarfile.TarFile(fileobj=open_stream(file, closing))
            for member in whole_tar(tar):
                if member.isfile() and not in_junk(member.name):
                    _add(samples, member, tar, file)
    except (*DAMAGE, OSError):
        if not samples:
            raise InputError(f"{file} is not a whole tar file. Download it again.") from None
        warnings.append(f"{file} is truncated: the images past the damage are left out.")
    return [sample for sample in samples.values() if sample.image]


def _add(
    samples: dict[str, _Sample], member: tarfile.TarInfo, tar: tarfile.TarFile, file: Location
) -> None:
    """Note what `member` says about its sample."""
    name = escaped(posixpath.normpath(member.name))
    folder, base = posixpath.split(name)
    suffix = posixpath.splitext(base)[1].lower()
    if suffix not in (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES, ".json"):
        return
    # By the format's rule the first dot ends the key: 7.jpg and 7.mask.png are one sample.
    sample = samples.setdefault(f"{folder}/{base.partition('.')[0]}", _Sample())
    if suffix in IMAGE_SUFFIXES:
        if not sample.image or name.count(".") < sample.image.count("."):
            sample.image, sample.offset, sample.length = name, member.offset_data, member.size
        return
    stream = tar.extractfile(member)
    content = stream.read() if stream and member.size <= MB else b""
    try:
        text = content.decode("utf-8-sig").strip()
        if suffix != ".json":
            sample.label = text or None
        elif text:
            fields = _annotations(json.loads(text))
            sample.label, sample.group = sample.label or fields.get("label"), fields.get("group")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {name} cannot be read ({error}). Correct it.") from None


def _annotations(record: Any) -> dict[str, str]:
    if not isinstance(record, dict):
        return {}
    values = list(record.values())
    found = match_headers(list(record), USUAL_HEADERS)
    return {c: str(values[at]) for c, at in found.items() if isinstance(values[at], str | int)}
