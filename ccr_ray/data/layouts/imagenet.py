"""ImageNet and Tiny-ImageNet: train in WordNet id folders, and val in such folders or flat."""

from __future__ import annotations

import importlib.util
import io
import posixpath
import re
import runpy
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.data.archives import open_stream
from ccr_ray.data.layouts.lists import NUMBER, TEXT, read_pairs
from ccr_ray.data.listing import entries, find, images_among, list_files, relative
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import distinct_classes, split_within
from ccr_ray.data.tables import read_table
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location

_WNID = r"n[0-9]{8}"
_DEVKIT = "ILSVRC2012_devkit_t12"
_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_KAGGLE_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")


def read_imagenet(root: Location) -> Manifest | None:
    base = next((root / name for name in _KAGGLE_FOLDERS if (root / name).is_dir()), root)
    named = [(split_within(f.name), f) for f in entries(base) if "devkit" not in f.name]
    # The test images have no labels, so they are left out unless they are sorted into classes.
    folders = [
        (split, folder)
        for split, folder in named
        if split and folder.is_dir() and (split == "val" or _has_wnids(folder))
    ]
    # While train is still in its archives, the folder is read together with those.
    has_train = any(split == "train" for split, _ in folders)
    if not has_train and any(s == "train" and f.suffix in ("", ".tar") for s, f in named):
        return None
    if not any(_has_wnids(folder) for _, folder in folders):
        if not _has_wnids(base):
            return None
        folders = [("train", base)]
    homes = [root, base]
    if root.name == "ILSVRC" or root.path.endswith(_KAGGLE_FOLDERS[0]):
        homes.append(base / "../../..")
    if folders == [("train", base)]:
        homes.append(root.parent)
    names = _read_names(homes)

    listings, wnids = [], []
    for split, folder in folders:
        within = "" if folder == root else relative(root, folder)
        images = images_among(root, list_files(root, within))
        found = pc.extract_regex(images["path"], rf"(?:^|/)(?P<wnid>{_WNID})/")
        found = pc.struct_field(found, "wnid")
        if split == "val" and found.null_count:
            found = _label_flat(images["path"], found, homes, folder, sorted(names))
        listings.append((split, images))
        wnids.append(found)
    present = sorted({w for found in wnids for w in pc.unique(found).drop_null().to_pylist()})
    known = pa.array(present, pa.string())
    parts = [
        manifest_rows(
            len(images),
            path=images["path"],
            stamp=images["stamp"],
            label=pc.index_in(found, known).fill_null(UNLABELLED),
            split=split,
        )
        for (split, images), found in zip(listings, wnids, strict=True)
    ]
    names = names or _standard_names(present) or _wordnet_names(homes, present)
    warnings = []
    if unnamed := [wnid for wnid in present if wnid not in names]:
        warnings.append(
            f"These classes keep their WordNet ids as names: {some(unnamed)}. "
            f"Put LOC_synset_mapping.txt in {root} to name them."
        )
    # Told apart over the whole list, so that a subset names its classes as the full set does.
    distinct = dict(zip(names, distinct_classes(list(names.values()), list(names)), strict=True))
    return make_manifest(root, "imagenet", [distinct.get(w, w) for w in present], parts, warnings)


def _has_wnids(folder: Location) -> bool:
    held = [child for child in entries(folder) if not child.suffix]
    matching = [child for child in held if re.fullmatch(_WNID, child.name)]
    return len(matching) * 2 > len(held)


def _read_names(homes: Sequence[Location]) -> dict[str, str]:
    """Each WordNet id's first name, where a file gives them."""
    if file := find(homes, "LOC_synset_mapping.txt", "synset_words.txt"):
        pairs = read_pairs(file, _WNID, TEXT, example="n01440764 tench, Tinca tinca")
        words = dict(zip(pairs.left.to_pylist(), pairs.right.to_pylist(), strict=True))
    else:
        words = dict(_devkit_synsets(homes).values())
    return {wnid: text.partition(",")[0] for wnid, text in words.items()}


def _wordnet_names(homes: Sequence[Location], wnids: Sequence[str]) -> dict[str, str]:
    """From Tiny-ImageNet's words.txt, which lists all of WordNet's nouns."""
    if (file := find(homes, "words.txt")) is None:
        return {}
    words = dict(re.findall(rf"^({_WNID})\s+([^,\n]+)", read_text(file), re.MULTILINE))
    return {wnid: words[wnid] for wnid in wnids if wnid in words}


def _standard_names(wnids: Sequence[str]) -> dict[str, str]:
    """open_clip's names, which are in WordNet id order, if these are ImageNet's 1,000 classes."""
    if len(wnids) != 1000 or (wnids[0], wnids[-1]) != ("n01440764", "n15075141"):
        return {}
    # Importing open_clip itself would import PyTorch.
    package = importlib.util.find_spec("open_clip")
    if package is None or package.origin is None:
        return {}
    metadata = Path(package.origin).with_name("zero_shot_metadata.py")
    names = runpy.run_path(str(metadata))["IMAGENET_CLASSNAMES"]
    return dict(zip(wnids, names, strict=True))


def _label_flat(
    paths: pa.ChunkedArray,
    found: pa.ChunkedArray,
    homes: Sequence[Location],
    folder: Location,
    wnids: Sequence[str],
) -> pa.ChunkedArray:
    labels = _val_labels([*homes, folder], wnids)
    if not labels:
        raise InputError(
            f"{folder} holds images in no class folder, and nothing labels them. Put "
            f"LOC_val_solution.csv (from Kaggle) or {_DEVKIT}.tar.gz (from image-net.org) "
            f"in {homes[0]}."
        )
    listed = [labels.get(_stem(path)) for path in paths.to_pylist()]
    return pc.coalesce(found, pa.array(listed, pa.string()))


def _val_labels(homes: Sequence[Location], wnids: Sequence[str]) -> dict[str, str]:
    """The WordNet id of each validation image, by the stem of its file name."""
    if file := find(homes, "LOC_val_solution.csv"):
        headers = {"image": ("ImageId",), "boxes": ("PredictionString",)}
        table = read_table(file, headers, required=list(headers))
        rows = zip(table.values("image"), table.values("boxes"), strict=True)
        return {_stem(image): boxes.split()[0] for image, boxes in rows if boxes}
    if file := find(homes, "val_annotations.txt"):
        pairs = read_pairs(file, r"\S+", rf"{_WNID}.*", example="val_0.JPEG n03444034 0 32 44 62")
        rows = zip(pairs.left.to_pylist(), pairs.right.to_pylist(), strict=True)
        return {_stem(image): rest.split()[0] for image, rest in rows}
    if file := find(homes, "imagenet_2012_validation_synset_labels.txt"):
        return _numbered(read_text(file).split())
    if (truth := _devkit_file(homes, _GROUND_TRUTH)) and (synsets := _devkit_synsets(homes)):
        # The devkit numbers its classes in an order of its own, which only meta.mat gives.
        try:
            return _numbered([synsets[int(number)][0] for number in truth.split()])
        except (KeyError, ValueError):
            raise InputError(
                f"{_GROUND_TRUTH} and meta.mat in {homes[0]} disagree. Fetch {_DEVKIT} again."
            ) from None
    if wnids and (file := find(homes, "val.txt")):
        pairs = read_pairs(file, TEXT, NUMBER, example="ILSVRC2012_val_00000001.JPEG 65")
        numbers = pa.array(map(str, range(len(wnids))))
        labels = pairs.look_up(pairs.right, numbers, "is not one of the classes").to_pylist()
        return {_stem(n): wnids[at] for n, at in zip(pairs.left.to_pylist(), labels, strict=True)}
    return {}


def _numbered(wnids: Sequence[str]) -> dict[str, str]:
    return {f"ilsvrc2012_val_{number:08}": wnid for number, wnid in enumerate(wnids, 1)}


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].lower()


def _devkit_synsets(homes: Sequence[Location]) -> dict[int, tuple[str, str]]:
    """The WordNet id and the names of each class, by the devkit's number for it."""
    content = _devkit_file(homes, "meta.mat")
    if content is None:
        return {}
    import scipy.io

    try:
        synsets = scipy.io.loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        leaves = [synset for synset in synsets if synset["num_children"] == 0]
        return {int(s["ILSVRC2012_ID"]): (str(s["WNID"]), str(s["words"])) for s in leaves}
    except Exception as error:  # SciPy raises many types on a damaged file.
        raise InputError(
            f"The devkit's meta.mat in {homes[0]} cannot be read ({error}). Fetch {_DEVKIT} again."
        ) from None


def _devkit_file(homes: Sequence[Location], name: str) -> bytes | None:
    """A file of the devkit, unpacked or still in its archive."""
    unpacked = [
        home / inside for home in homes for inside in (f"{_DEVKIT}/data", "devkit/data", "")
    ]
    if file := find(unpacked, name):
        return file.read_bytes()
    archive = find(homes, f"{_DEVKIT}.tar.gz")
    if archive is None:
        return None
    try:
        with ExitStack() as closing, tarfile.open(fileobj=open_stream(archive, closing)) as tar:
            member = tar.extractfile(f"{_DEVKIT}/data/{name}")
            return member.read() if member else None
    except (tarfile.TarError, KeyError, EOFError, OSError) as error:
        raise InputError(f"{archive} is damaged ({error}). Download it again.") from None
