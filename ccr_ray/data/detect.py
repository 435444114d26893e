"""Work out which layout a data set has, and read it."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import progress
from ccr_ray.data import archives, listing
from ccr_ray.data.archives import ARCHIVE_SUFFIXES, TAR_SUFFIXES, ArchiveView, Member
from ccr_ray.data.class_names import several_labels_warnings
from ccr_ray.data.image_folder import read_image_folder
from ccr_ray.data.layouts import cifar, idx, imagenet, list_files, parquet, webdataset
from ccr_ray.data.layouts.label_table import read_table_file
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import split_named, split_within
from ccr_ray.data.ready import SAVE_AS_IMAGES
from ccr_ray.io.storage import Location, Where

_WRAPPERS = 3  # Unpacking adds a folder or two around a benchmark, as torchvision does.
_MOST_SIBLINGS = 4  # A folder with more subfolders than this is not such a wrapper.
_MOST_ENTRIES = 25_000  # No benchmark has more in its top folder. ImageNet-21k comes nearest.
_RESULT_FILE = r"/(index-[0-9a-f]{32}\.parquet|trials\.csv|weights\.safetensors)$"
# Advice, by extension, for files that may hold images but cannot be read.
_UNREAD = {
    (".7z", ".rar", ".bz2", ".xz", ".zst", *ARCHIVE_SUFFIXES): "Unpack it, and give the folder.",
    (".arrow",): (
        "If Hugging Face's `save_to_disk` wrote this Arrow file, use `datasets.load_from_disk`, "
        'save each split as in `to_parquet("train.parquet")`, and give the folder of those files.'
    ),
    (
        ".npy",
        ".npz",
    ): f"If it holds embeddings, give the file as DATA. For pixels: {SAVE_AS_IMAGES}",
    (".h5", ".hdf5", ".mat", ".mdb", ".tfrecord", ".tfrecords", ".nii", ".nii.gz"): SAVE_AS_IMAGES,
}


def read_manifest(data: Where, options: DataOptions | None = None) -> Manifest:
    """List the images of a folder, a table, a container or one image file."""
    location, options = Location.of(data), options or DataOptions()
    if not location.is_dir() and not location.is_file():
        raise InputError(f"{location} does not exist. Check the path.")
    manifest = (_read_folder if location.is_dir() else _read_file)(location, options)
    if not len(manifest):
        raise InputError(f"{location} lists no images. Check that it is complete.")
    if manifest.layout not in ("table", "folders", "files") and options.folder_labels:
        raise unused_flag(options, f"{location} has no class folders")
    if manifest.layout in ("table", "parquet"):
        return manifest.warn(*several_labels_warnings(manifest.classes))
    if options.columns:
        raise unused_flag(options, f"{location} has no table that lists its images")
    return manifest


def unused_flag(options: DataOptions, reason: str) -> InputError:
    flags = [f"--{column}-column" for column in options.columns] or ["--folder-labels"]
    return InputError(f"{reason}, so {' and '.join(flags)} cannot be used. Leave that out.")


def manifest_of_files(paths: Iterable[Where]) -> Manifest:
    """Unlabelled images in the order given, each once, with the names that they were given by."""
    files: dict[Location, str] = {}
    for path in paths:
        file = Location.of(path)
        name = os.fspath(path) if file.local and not isinstance(path, Location) else str(file)
        files.setdefault(file, listing.escaped(name))
    if not files:
        raise InputError("No image was given. Name one or more image files.")
    root = next(iter(files)).parent
    places = [listing.relative(root, file) for file in files]
    stamps = list(map(listing.stamp_of, files))
    rows = manifest_rows(len(files), id=list(files.values()), path=places, stamp=stamps)
    return make_manifest(root, "files", [rows])


def _read_file(file: Location, options: DataOptions) -> Manifest:
    root, name = file.parent, listing.escaped(file.name)
    if file.suffix == ".parquet" and parquet.holds_images(file):
        return parquet.read_parquet(root, [name], options)
    if name.lower().endswith(TAR_SUFFIXES) and webdataset.is_shard(file):
        return webdataset.read_webdataset(root, [name], options.encoding)
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        warnings: list[str] = []
        members = archives.list_members(root, name, options.encoding, warnings)
        with ArchiveView(root, file, members) as view:
            return view.on_disk(_read_folder(view.top, options)).warn(*warnings)
    if (manifest := idx.read_idx(root, [file], options.encoding)) is not None:
        return manifest
    if file.suffix in listing.IMAGE_SUFFIXES or listing.begins_as_image(file):
        rows = manifest_rows(1, path=name, stamp=listing.stamp_of(file))
        return make_manifest(root, "files", [rows])
    for suffixes, advice in _UNREAD.items():
        if name.lower().endswith(suffixes):
            raise InputError(f"{file} cannot be read as it is. {advice}")
    return read_table_file(file, options)


def _read_folder(root: Location, options: DataOptions) -> Manifest:
    # These flags are about tables and class folders, so a benchmark's reader could not obey them.
    has_flags = options.columns or options.folder_labels
    if not has_flags and (manifest := _read_benchmark(root, _WRAPPERS, options)):
        return manifest
    files = _without_results(listing.list_files(root))
    images = listing.images_among(root, files)
    parquets = listing.with_suffix(files, ".parquet")
    if containers := [p for p in parquets if parquet.holds_images(listing.locate(root, p))]:
        return parquet.read_parquet(root, containers, options)
    packed, unread = _packed_archives(files, images)
    tars = [path for path in packed if path.lower().endswith(TAR_SUFFIXES)]
    if any(webdataset.is_shard(listing.locate(root, path)) for path in {*tars[:2], *tars[-1:]}):
        return webdataset.read_webdataset(root, tars, options.encoding)
    if packed and not isinstance(root, archives.ViewedLocation):
        return _read_with_archives(root, files, packed, options)
    if (manifest := read_image_folder(root, files, images, options)) is not None:
        skipped = f"Archives inside an archive or among loose images are not read: {some(unread)}."
        return manifest.warn(f"{skipped} If they hold images, unpack them.") if unread else manifest
    if has_flags and (manifest := _read_benchmark(root, _WRAPPERS, options)):
        return manifest
    for suffixes, advice in _UNREAD.items():
        if paths := listing.with_suffix(files, *suffixes):
            raise InputError(f"{root} holds no images, but it holds {paths[0]}. {advice}")
    raise InputError(
        f"{root} holds no images. Give a folder with a subfolder of images for each class, a table "
        "of paths and labels, or another layout that docs/data.md lists."
    )


def _packed_archives(files: pa.Table, images: pa.Table) -> tuple[list[str], list[str]]:
    """The archives to read, and all those that have not been unpacked into a folder of their name.

    Among many loose images, an archive is read only if it adds a split or a class of ImageNet.
    """
    if not (found := listing.with_suffix(files, *ARCHIVE_SUFFIXES, ".7z", ".rar")):
        return [], []
    folders = pc.unique(listing.folders_of(images["path"])).to_pylist()
    held = {folder[: slash.end()] for folder in folders for slash in re.finditer("/", folder)}
    splits = set(map(split_within, folders)) - {None}

    def adds_images(archive: str) -> bool:
        name = posixpath.basename((folder := archives.unpacked_path(archive))[:-1])
        if re.fullmatch(r"n\d{8}", name):
            return folder not in held
        return split_within(name) not in (None, *splits)

    packed = listing.with_suffix(files, *ARCHIVE_SUFFIXES)
    if len(images) > len(packed):  # Fewer images than that are only previews.
        packed = list(filter(adds_images, packed)) if splits else []
    return packed, [archive for archive in found if archives.unpacked_path(archive) not in held]


def _read_with_archives(
    root: Location, files: pa.Table, packed: Sequence[str], options: DataOptions
) -> Manifest:
    members = {path: Member(path) for path in files["path"].to_pylist()}
    warnings: list[str] = []
    with progress("Listing archives", len(packed)) as advance:
        for archive in packed:
            del members[archive]
            inside = archives.list_members(root, archive, options.encoding, warnings)
            members |= {archives.unpacked_path(archive, path): at for path, at in inside.items()}
            advance(1)
    with ArchiveView(root, root, members) as view:
        return view.on_disk(_read_folder(view.top, options)).warn(*warnings)


def _without_results(files: pa.Table) -> pa.Table:
    """Leave out any store, sweep or model in the data set's folder: its plots are not a class."""
    for path in files["path"].filter(pc.match_substring_regex(files["path"], _RESULT_FILE)):
        folder = posixpath.dirname(path.as_py())
        files = files.filter(pc.invert(pc.starts_with(files["path"], f"{folder}/")))
    return files


def _read_benchmark(folder: Location, depth: int, options: DataOptions) -> Manifest | None:
    """The benchmark in `folder`, or up to `depth` folders below it."""
    if len(held := listing.entries(folder)) > _MOST_ENTRIES:
        return None
    manifest = (
        cifar.read_cifar(folder, held)
        or list_files.read_cub(folder)
        or list_files.read_places365(folder)
        or imagenet.read_imagenet(folder)
        or idx.read_idx(folder, held, options.encoding)
    )
    if manifest or not depth or len(held) > 20:
        return manifest
    if len(inside := [child for child in held if child.is_dir()]) > _MOST_SIBLINGS:
        return None
    inside = [child for child in inside if not split_named(child.name)]
    found = [m for child in inside if (m := _read_benchmark(child, depth - 1, options))]
    if len(found) > 1:
        roots = some(manifest.root for manifest in found)
        raise InputError(f"{folder} holds several data sets: {roots}. Give one of them.")
    return found[0] if found else None
