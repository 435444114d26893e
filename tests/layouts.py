"""Miniature data sets in every layout, made from generated images.

Each builder writes below `root` and returns what to give as DATA. `sizes` is the number of images
a class in each split. Every image is `make_image(label, number)` for a number of its own, and its
colour tells its class, so that even a weak encoder can learn the classes.
"""

import colorsys
import csv
import gzip
import io
import json
import pickle
import struct
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CLASSES = ("cat", "dog", "fox")
SIZES = {"train": 6, "test": 2}
PLACES = ("/a/airfield", "/a/apartment_building/outdoor", "/b/beach", "/f/forest/broadleaf")
SYNSETS = {
    "n01440764": "tench, Tinca tinca",
    "n02012849": "crane",
    "n03126707": "crane",
    "n03710637": "maillot",
    "n03710721": "maillot, tank suit",
}


class Sample(NamedTuple):
    split: str
    label: int
    number: int

    @property
    def image(self):
        return make_image(self.label, self.number)


def make_image(label, number, size=32):
    colour = np.array(colorsys.hsv_to_rgb(label * 0.381966 % 1, 0.8, 200))
    noise = np.random.default_rng([label, number]).integers(-40, 41, (size, size, 3))
    return Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8))


def samples(classes=CLASSES, sizes=SIZES):
    """Split by split, with the classes taking turns."""
    pairs = [(s, c) for s, size in sizes.items() for _ in range(size) for c in range(len(classes))]
    return [Sample(split, label, number) for number, (split, label) in enumerate(pairs)]


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    """Write an image, text or bytes, making the folders above."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content = encoded(content, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_tar(path, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return write(path, buffer.getvalue())


def _lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def _by_split(classes, sizes):
    return {split: [s for s in samples(classes, sizes) if s.split == split] for split in sizes}


def class_folders(root, classes=CLASSES, sizes=SIZES):
    """The split "" puts the class folders directly in `root`."""
    for s in samples(classes, sizes):
        write(root / s.split / classes[s.label] / f"{s.number:05}.png", s.image)
    return root


def label_table(root, classes=CLASSES, sizes=SIZES, suffix=".csv"):
    """Images in one folder, and a table of path, label, split and group. Returns the table."""
    rows = []
    for s in samples(classes, sizes):
        path = f"images/{s.number:05}.png"
        write(root / path, s.image)
        group = f"{s.split}-{s.number // 2}"
        rows.append({"path": path, "label": classes[s.label], "split": s.split, "group": group})
    file = root / f"labels{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), file)
    elif suffix == ".jsonl":
        write(file, "".join(json.dumps(row) + "\n" for row in rows))
    else:
        with file.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, rows[0], delimiter="\t" if suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return file


def places365(root, categories=PLACES, train=6, val=2):
    """The official layout, with its test list that has no labels."""
    write(root / "categories_places365.txt", _lines((c, i) for i, c in enumerate(categories)))
    listed = {"train": [], "val": []}
    for s in samples(categories, {"train": train, "val": val}):
        if s.split == "train":
            name = f"{categories[s.label]}/{s.number + 1:08}.jpg"
            write(root / f"data_256{name}", s.image)
        else:
            name = f"Places365_val_{len(listed['val']) + 1:08}.jpg"
            write(root / "val_256" / name, s.image)
        listed[s.split].append((name, s.label))
    write(root / "places365_train_standard.txt", _lines(sorted(listed["train"])))
    write(root / "places365_val.txt", _lines(listed["val"]))
    write(root / "places365_test.txt", "Places365_test_00000001.jpg\n")
    write(root / "test_256" / "Places365_test_00000001.jpg", make_image(0, 10**6))
    return root


def cub(root, classes=("001.Black_footed_Albatross", "002.Cardinal"), sizes=SIZES):
    numbered = list(enumerate(samples(classes, sizes), 1))
    paths = [(id, f"{classes[s.label]}/{s.number:05}.png") for id, s in numbered]
    for (_, path), (_, s) in zip(paths, numbered, strict=True):
        write(root / "images" / path, s.image)
    write(root / "images.txt", _lines(paths))
    write(root / "classes.txt", _lines(enumerate(classes, 1)))
    write(root / "image_class_labels.txt", _lines((id, s.label + 1) for id, s in numbered))
    flags = [(id, int(s.split == "train")) for id, s in reversed(numbered)]
    write(root / "train_test_split.txt", _lines(flags))
    return root


def imagenet(root, synsets=SYNSETS, train=2, val=1, flat_val=True):
    """Kaggle's files, with train and val directly in `root`."""
    wnids = list(synsets)
    write(root / "LOC_synset_mapping.txt", _lines(synsets.items()))
    solution = ["ImageId,PredictionString\n"]
    for s in samples(wnids, {"train": train, "val": val}):
        wnid = wnids[s.label]
        if s.split == "train":
            write(root / "train" / wnid / f"{wnid}_{s.number}.JPEG", s.image)
            continue
        name = f"ILSVRC2012_val_{len(solution):08}"
        write(root / "val" / ("" if flat_val else wnid) / f"{name}.JPEG", s.image)
        solution.append(f"{name},{wnid} 1 2 30 31 \n")
    if flat_val:
        write(root / "LOC_val_solution.csv", "".join(solution))
    return root


def cifar(root, classes=CLASSES, sizes=SIZES, hundred=False, protocol=2):
    """CIFAR-10 or CIFAR-100 as pickles, or in the binary version if `protocol` is None."""
    names = {"train": "train", "test": "test"}
    if not hundred:
        names = {"train": "data_batch_1", "test": "test_batch"}
    fine = b"fine_" if hundred else b""
    for split, held in _by_split(classes, sizes).items():
        data = np.stack([np.asarray(s.image).transpose(2, 0, 1).ravel() for s in held])
        labels = [s.label for s in held]
        if protocol is None:
            lead = np.array([[0, label] if hundred else [label] for label in labels], np.uint8)
            write(root / f"{names[split]}.bin", np.hstack([lead, data]).tobytes())
        else:
            batch = {b"data": data, fine + b"labels": labels, b"coarse_labels": [0] * len(held)}
            write(root / names[split], pickle.dumps(batch, protocol))
    if protocol is None:
        meta = "fine_label_names.txt" if hundred else "batches.meta.txt"
        write(root / meta, "\n".join(classes) + "\n\n")
    else:
        meta = {fine + b"label_names": [name.encode() for name in classes]}
        write(root / ("meta" if hundred else "batches.meta"), pickle.dumps(meta, protocol))
    return root


def hugging_face(root, classes=CLASSES, sizes=SIZES, row_group_size=4):
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (root / "data").mkdir(parents=True, exist_ok=True)
    for split, held in _by_split(classes, sizes).items():
        images = [{"bytes": encoded(s.image), "path": f"{s.number}.png"} for s in held]
        table = pa.table({"image": images, "label": [s.label for s in held]}, metadata=metadata)
        file = root / "data" / f"{split}-00000-of-00001.parquet"
        pq.write_table(table, file, row_group_size=row_group_size)
    return root


def webdataset(root, classes=CLASSES, sizes=SIZES, per_shard=7, suffix=".tar"):
    write(root / "classnames.txt", "\n".join(classes))
    for split, held in _by_split(classes, sizes).items():
        for shard, start in enumerate(range(0, len(held), per_shard)):
            members = {}
            for s in held[start : start + per_shard]:
                members[f"{s.number:05}.cls"] = str(s.label).encode()
                members[f"{s.number:05}.png"] = encoded(s.image)
            write_tar(root / f"{split}-{shard:06}{suffix}", members)
    return root


def idx(root, classes=CLASSES, sizes=SIZES, zipped=True):
    """The images in grey, as MNIST's files hold them."""
    write(root / "classes.txt", "\n".join(classes))
    for split, held in _by_split(classes, sizes).items():
        part = "t10k" if split == "test" else split
        pixels = b"".join(s.image.convert("L").tobytes() for s in held)
        for name, content in (
            ("images-idx3", struct.pack(">4I", 2051, len(held), 32, 32) + pixels),
            ("labels-idx1", struct.pack(">2I", 2049, len(held)) + bytes(s.label for s in held)),
        ):
            file = root / f"{part}-{name}-ubyte{'.gz' if zipped else ''}"
            write(file, gzip.compress(content) if zipped else content)
    return root
