"""Tell which layout a data set has, and read it."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import progress
from ccr_ray.data import listing
from ccr_ray.data.archive_view import ArchiveView, Origin, ViewedLocation
from ccr_ray.data.archives import (
    ARCHIVE_SUFFIXES,
    TAR_SUFFIXES,
    folder_of,
    list_members,
    within_folder,
)
from ccr_ray.data.arrays import SAVE_AS_IMAGES
from ccr_ray.data.image_folder import read_image_folder
from ccr_ray.data.layouts.cifar import read_cifar
from ccr_ray.data.layouts.cub import read_cub
from ccr_ray.data.layouts.idx import IDX_IMAGES, read_idx
from ccr_ray.data.layouts.imagenet import read_imagenet
from ccr_ray.data.layouts.label_table import read_table_file
from ccr_ray.data.layouts.parquet import holds_images, read_parquet
from ccr_ray.data.layouts.places365 import read_places365
from ccr_ray.data.layouts.webdataset import is_shard, read_webdataset
from ccr_ray.data.manifest import MISSING, Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import split_named, split_within
from ccr_ray.io.storage import Location, Where

_WRAPPERS = 3  # Unpacking adds a folder or two around a data set, as torchvision does.
_MOST_SIBLINGS = 4  # A folder with more subfolders than this is not such a wrapper.
_MOST_ENTRIES = 25_000  # ImageNet-21k has the most. Past it, asking each layout only costs time.
_RESULT_MARKS = r"/(index-[0-9a-f]{32}\.parquet|trials\.csv|weights\.safetensors)$"
_UNREAD_ARCHIVES = (".7z", ".rar", ".bz2", ".xz", ".zst")
# Extensions of what holds images but is not read -> what it is, and what to do.
_UNREAD = {
    (*_UNREAD_ARCHIVES, *ARCHIVE_SUFFIXES): ("archives", "Unpack, and give the folder."),
    (".arrow",): (
        "Arrow files",
        "If Hugging Face's `save_to_disk` wrote the set, open it with `datasets.load_from_disk`, "
        'save each split as in `to_parquet("train.parquet")`, and give the folder of those.',
    ),
    (".npy", ".npz"): (
        "NumPy arrays",
        f"Embeddings go to a command that reads them, as one file. For pixels: {SAVE_AS_IMAGES}",
    ),
    (".h5", ".hdf5", ".mat", ".mdb", ".tfrecord", ".tfrecords", ".nii", ".nii.gz"): (
        "arrays or records of another program",
        SAVE_AS_IMAGES,
    ),
}


def read_manifest(data: Where, options: DataOptions | None = None) -> Manifest:
    """List the images of a folder, a table, a container or one image file."""
    location, options = Location.of(data), options or DataOptions()
    if location.is_dir():
        manifest = _read_folder(location, options)
    elif location.is_file():
        manifest = _read_file(location, options)
    else:
        raise InputError(f"{location} does not exist. Check the path.")
    if not len(manifest):
        raise InputError(f"{location} lists no images. Check that it is whole.")
    if manifest.layout not in ("table", "parquet") and options.columns:
        raise unused_flag(options, f"{location} has no table that lists its images")
    if manifest.layout not in ("table", "folders", "files") and options.folder_labels:
        raise unused_flag(options, f"{location} has no class folders")
    return manifest


def unused_flag(options: DataOptions, reason: str) -> InputError:
    flags = [f"--{column}-column" for column in options.columns] or ["--folder-labels"]
    return InputError(f"{reason}, so {' and '.join(flags)} cannot be used. Leave that out.")


def manifest_of_files(paths: Iterable[Where]) -> Manifest:
    """Unlabelled images in the order given, each once, with the names that they were given by."""
    files: dict[Location, str] = {}
    for path in paths:
        file = Location.of(path)
        as_given = file.local and not isinstance(path, Location)
        files.setdefault(file, os.fspath(path) if as_given else str(file))  # type: ignore[arg-type]
    if not files:
        raise InputError("No image was given. Name one or more image files.")
    root = next(iter(files)).parent

    def path_of(file: Location) -> str:
        if file.scheme == root.scheme:
            return listing.relative(root, file)
        return f"file://{file}" if file.local else str(file)

    rows = manifest_rows(
        len(files),
        id=[listing.escaped(name) for name in files.values()],
        path=[path_of(file) for file in files],
        stamp=[listing.stamp_of(file) for file in files],
    )
    return make_manifest(root, "files", (), [rows])


def _read_file(file: Location, options: DataOptions) -> Manifest:
    root, name = file.parent, listing.escaped(file.name)
    if file.suffix == ".parquet" and holds_images(file):
        return read_parquet(root, [name], options)
    if name.lower().endswith(TAR_SUFFIXES) and is_shard(file):
        return read_webdataset(root, [name], options.encoding)
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        warnings: list[str] = []
        members = list_members(file, options.encoding, warnings)
        view = ArchiveView(root, file, {path: (name, member) for path, member in members.items()})
        return _read_view(view, options, warnings)
    if IDX_IMAGES.fullmatch(name) and (manifest := read_idx(root, file, options.encoding)):
        return manifest
    if file.suffix in listing.IMAGE_SUFFIXES or listing.begins_as_image(file):
        rows = manifest_rows(1, path=name, stamp=listing.stamp_of(file))
        return make_manifest(root, "files", (), [rows])
    for suffixes, (_, advice) in _UNREAD.items():
        if name.lower().endswith(suffixes):
            raise InputError(f"{file} cannot be read as it is. {advice}")
    return read_table_file(file, options)


def _read_folder(root: Location, options: DataOptions) -> Manifest:
    # A flag speaks of a table or of folders, and no benchmark's reader would obey it.
    has_flags = options.columns or options.folder_labels
    if not has_flags and (manifest := _named_layout(root, _WRAPPERS, options)):
        return manifest
    files = _without_results(listing.list_files(root))
    images = listing.images_among(root, files)
    parquets = listing.with_suffix(files, ".parquet")["path"].to_pylist()
    if containers := [path for path in parquets if holds_images(listing.locate(root, path))]:
        return read_parquet(root, containers, options)
    packed = _still_packed(files, images)
    tars = [path for path in packed if path.lower().endswith(TAR_SUFFIXES)]
    if any(is_shard(listing.locate(root, path)) for path in dict.fromkeys(tars[:2] + tars[-1:])):
        return read_webdataset(root, tars, options.encoding)
    if packed and not isinstance(root, ViewedLocation):
        return _read_with_archives(root, files, packed, options)
    if (manifest := read_image_folder(root, files, images, options)) is None:
        if has_flags and (manifest := _named_layout(root, _WRAPPERS, options)):
            return manifest
        raise _nothing_found(root, files)
    if unread := _not_unpacked(files, images):
        warning = (
            f"Archives inside an archive or among loose images are not read: {some(unread)}. "
            "If they hold other images, unpack them."
        )
        return replace(manifest, warnings=(*manifest.warnings, warning))
    return manifest


def _not_unpacked(files: pa.Table, images: pa.Table) -> list[str]:
    """The archives beside which no folder of their name holds images."""
    archives = listing.with_suffix(files, *ARCHIVE_SUFFIXES, ".7z", ".rar")["path"].to_pylist()
    folders = _folders_of(images) if archives else []
    held = {folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)}
    return [archive for archive in archives if folder_of(archive) not in held]


def _folders_of(images: pa.Table) -> list[str]:
    return list(pc.unique(pc.replace_substring_regex(images["path"], "[^/]*$", "")).to_pylist())


def _still_packed(files: pa.Table, images: pa.Table) -> list[str]:
    """The archives to read. Most of those that lie among many images were unpacked into them."""
    archives = listing.with_suffix(files, *ARCHIVE_SUFFIXES)["path"].to_pylist()
    if len(images) <= len(archives):  # A preview may lie beside them.
        return list(archives)

    def is_missing_part(archive: str) -> bool:
        folder = folder_of(archive)
        name = posixpath.basename(folder)
        if re.fullmatch(r"n\d{8}", name):
            return not pc.any(pc.starts_with(images["path"], f"{folder}/")).as_py()
        return split_within(name) not in (None, *unpacked_splits)

    unpacked_splits = set(map(split_within, _folders_of(images) if archives else []))
    return [] if unpacked_splits <= {None} else list(filter(is_missing_part, archives))


def _read_with_archives(
    root: Location, files: pa.Table, archives: Sequence[str], options: DataOptions
) -> Manifest:
    origins: dict[str, Origin] = {path: (path, None) for path in files["path"].to_pylist()}
    warnings: list[str] = []
    with progress("Listing archives", len(archives)) as advance:
        for archive in archives:
            del origins[archive]
            members = list_members(listing.locate(root, archive), options.encoding, warnings)
            origins |= {within_folder(archive, path): (archive, m) for path, m in members.items()}
            advance(1)
    return _read_view(ArchiveView(root, root, origins), options, warnings)


def _read_view(view: ArchiveView, options: DataOptions, warnings: list[str]) -> Manifest:
    with closing(view):
        manifest = view.on_disk(_read_folder(view.top, options))
    return replace(manifest, warnings=(*warnings, *manifest.warnings))


def _without_results(files: pa.Table) -> pa.Table:
    """A store or a sweep written into the data set's folder is no class, whatever plots it has."""
    marks = files["path"].filter(pc.match_substring_regex(files["path"], _RESULT_MARKS))
    for mark in marks.to_pylist():
        files = files.filter(
            pc.invert(pc.starts_with(files["path"], mark.rpartition("/")[0] + "/"))
        )
    return files


def _named_layout(folder: Location, depth: int, options: DataOptions) -> Manifest | None:
    held = listing.entries(folder)
    if len(held) > _MOST_ENTRIES:
        return None
    idx = functools.partial(read_idx, encoding=options.encoding)
    for read in (read_cifar, read_cub, read_places365, read_imagenet, idx):
        if (manifest := read(folder)) is not None:
            return manifest
    inside = [child for child in held if child.is_dir()] if depth and len(held) <= 20 else []
    if len(inside) > _MOST_SIBLINGS:
        return None
    inside = [child for child in inside if not split_named(child.name)]
    found = [m for child in inside if (m := _named_layout(child, depth - 1, options)) is not None]
    if len(found) > 1:
        raise InputError(
            f"{folder} holds several data sets: {some(m.root for m in found)}. Give one of them."
        )
    return found[0] if found else None


def _nothing_found(root: Location, files: pa.Table) -> InputError:
    present = files.filter(pc.not_equal(files["stamp"], MISSING))
    for suffixes, (kind, advice) in _UNREAD.items():
        if paths := listing.with_suffix(present, *suffixes)["path"].to_pylist():
            return InputError(f"{root} holds no images, but {kind}: {some(paths)}. {advice}")
    return InputError(
        f"{root} holds no images. Give a folder with a subfolder of images for each class, a table "
        "of paths and labels, or another layout that docs/data.md lists."
    )
