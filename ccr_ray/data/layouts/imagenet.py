"""ImageNet and Tiny-ImageNet: train in WordNet id folders, and val in such folders or flat."""

from __future__ import annotations

import importlib.util
import io
import posixpath
import re
import runpy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.archives import ArchiveView, list_members
from ccr_ray.data.layouts.list_files import read_list
from ccr_ray.data.listing import entries, find, images_among, list_files, relative
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import distinct_classes, name_labels, split_within
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location

_WNID = r"n[0-9]{8}"
_DEVKIT = "ILSVRC2012_devkit_t12"
_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_AGAIN = f"Download {_DEVKIT} again."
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
    homes = [root, base]  # where the files of labels and names may be
    if root.name == "ILSVRC" or root.path.endswith(_KAGGLE_FOLDERS[0]):
        homes.append(base / "../../..")
    if not any(_has_wnids(folder) for _, folder in folders):
        if not _has_wnids(base):
            return None
        folders = [("train", base)]
        homes.append(root.parent)
    names = _read_names(homes, "LOC_synset_mapping.txt", "synset_words.txt")
    names = names or dict(_devkit_classes(homes).values())

    parts = []
    for split, folder in folders:
        files = list_files(root, "" if folder == root else relative(root, folder))
        paths, stamps = images_among(root, files).columns
        wnids = pc.struct_field(pc.extract_regex(paths, rf"(?:^|/)(?P<wnid>{_WNID})/"), "wnid")
        if split == "val" and wnids.null_count:
            labels = _val_labels([*homes, folder], sorted(names))
            listed = [labels.get(_stem(path)) for path in paths.to_pylist()]
            wnids = pc.coalesce(wnids, pa.array(listed, pa.string()))
        parts.append(manifest_rows(len(paths), path=paths, stamp=stamps, label=wnids, split=split))
    manifest = make_manifest(root, "imagenet", parts)
    present = manifest.classes
    if not (names := names or _standard_names(present)):
        nouns = _read_names(homes, "words.txt")  # Tiny-ImageNet lists all of WordNet's nouns.
        names = {wnid: nouns[wnid] for wnid in present if wnid in nouns}
    if unnamed := [wnid for wnid in present if wnid not in names]:
        manifest = manifest.warn(
            f"These classes keep their WordNet ids as names: {some(unnamed)}. "
            f"Put LOC_synset_mapping.txt in {root} to name them."
        )
    # Names are made distinct over the whole list, so that a subset names them as the full set does.
    distinct = dict(zip(names, distinct_classes(list(names.values()), list(names)), strict=True))
    return replace(manifest, classes=tuple(distinct.get(wnid, wnid) for wnid in present))


def _has_wnids(folder: Location) -> bool:
    held = [child for child in entries(folder) if not child.suffix]
    matching = [child for child in held if re.fullmatch(_WNID, child.name)]
    return len(matching) * 2 > len(held)


def _read_names(homes: Sequence[Location], *files: str) -> dict[str, str]:
    """Each WordNet id's first name, from lines such as "n01440764 tench, Tinca tinca"."""
    text = read_text(file) if (file := find(homes, *files)) else ""
    return dict(re.findall(rf"^ *({_WNID})[ \t]+([^,\n]+)", text, re.MULTILINE))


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


def _val_labels(homes: Sequence[Location], wnids: Sequence[str]) -> dict[str, str]:
    """Each validation image's WordNet id, by the stem of its name. `homes` ends with its folder."""
    if file := find(homes, "LOC_val_solution.csv") or find(homes, "val_annotations.txt"):
        # In any order of columns, the image is the only field that is no number and no WordNet id.
        row = rf"^(?=.*?\b(?!{_WNID}\b)([A-Za-z][\w.-]*))(?=.*?\b({_WNID})\b)"
        rows = re.findall(row, read_text(file), re.MULTILINE)
        if rows:
            return {_stem(image): wnid for image, wnid in rows}
    if file := find(homes, "imagenet_2012_validation_synset_labels.txt"):
        return _numbered(read_text(file).split())
    if (truth := _devkit_file(homes, _GROUND_TRUTH)) and (classes := _devkit_classes(homes)):
        # The devkit numbers its classes in an order of its own, which only meta.mat gives.
        try:
            return _numbered([classes[int(number)][0] for number in truth.split()])
        except (KeyError, ValueError):
            raise InputError(f"{_GROUND_TRUTH} and meta.mat disagree. {_AGAIN}") from None
    if wnids and (file := find(homes, "val.txt")):
        listed = read_list(file, path=r"\S.*?", label="[0-9]{1,9}")
        labels = name_labels(listed.columns["label"], wnids, file).to_pylist()
        return dict(zip(map(_stem, listed.values("path")), labels, strict=True))
    raise InputError(
        f"{homes[-1]} holds images in no class folder, and no file labels them. Put Kaggle's "
        f"LOC_val_solution.csv, or {_DEVKIT}.tar.gz from image-net.org, in {homes[0]}."
    )


def _numbered(wnids: Sequence[str]) -> dict[str, str]:
    return {f"ilsvrc2012_val_{number:08}": wnid for number, wnid in enumerate(wnids, 1)}


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].lower()


def _devkit_classes(homes: Sequence[Location]) -> dict[int, tuple[str, str]]:
    """The WordNet id and the first name of each class, by the devkit's number for it."""
    if (content := _devkit_file(homes, "meta.mat")) is None:
        return {}
    import scipy.io

    try:
        return {
            int(synset["ILSVRC2012_ID"]): (str(synset["WNID"]), str(synset["words"]).split(",")[0])
            for synset in scipy.io.loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
            if synset["num_children"] == 0
        }
    except Exception as error:  # SciPy raises many types on a damaged file.
        raise InputError(f"meta.mat in {homes[0]} cannot be read ({error}). {_AGAIN}") from None


def _devkit_file(homes: Sequence[Location], name: str) -> bytes | None:
    """A file of the devkit, unpacked or still in its archive."""
    folders = [home / below for home in homes for below in (f"{_DEVKIT}/data", "devkit/data", "")]
    if file := find(folders, name):
        return file.read_bytes()
    if (archive := find(homes, f"{_DEVKIT}.tar.gz")) is None:
        return None
    members = list_members(archive.parent, archive.name, None, [])
    with ArchiveView(archive.parent, archive, members) as view:
        return _devkit_file([view.top], name)
