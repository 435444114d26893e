"""Whether an edit undoes a watermark that is drawn into real pictures.

The pictures are the cats and dogs of the CIFAR-10 sample. In training the watermark is on most
cats and a few dogs. In testing it is on every dog and no cat, so relying on it is punished.
"""

from __future__ import annotations

import tarfile
from pathlib import Path

from PIL import Image, ImageDraw

import ccr_ray
from benchmarks.real_data import data_folder

RESULTS = Path(__file__).parent / "results" / "shortcut"  # kept, since embedding is slow
PHRASES_TO_ERASE = ("a stock photo", "a watermark")
IMAGES = {"train": 60, "test": 50}  # of each class
MARKED = {"train": {"cat": 0.9, "dog": 0.1}, "test": {"cat": 0.0, "dog": 1.0}}
PHRASES = (
    *("whiskers", "pointed ears", "slit pupils", "striped fur", "a small pink nose", "a feline"),
    *("floppy ears", "a long snout", "a black nose", "a collar", "a hanging tongue", "a canine"),
    *("shaggy fur", "grass", "a sofa", "white lettering", *PHRASES_TO_ERASE),
)


def main() -> None:
    print("# A planted watermark\n")
    _write_pictures()
    (concepts := RESULTS / "concepts.txt").write_text("\n".join(PHRASES))
    options = ccr_ray.DataOptions(encoder="siglip")
    print("| Recipe | Phrase | No watermark | With it | --remove | --erase | Loss won back |")
    print("|---|---|---|---|---|---|---|")
    for recipe in ("rules", "default"):
        scores = []
        for name in ("clean", "planted"):
            data, model = RESULTS / name, RESULTS / f"model-{name}"
            trained = ccr_ray.train(
                data, concepts=concepts, out=model, recipe=recipe, options=options, overwrite=True
            )
            assert trained.test
            scores.append(trained.test.accuracy)
        clean, fooled = scores
        for phrase in PHRASES_TO_ERASE:
            removed, erased = (
                ccr_ray.evaluate(edited.model, data).accuracy
                for edited in (
                    ccr_ray.edit(
                        model, data=data, out=RESULTS / "a", remove=[phrase], overwrite=True
                    ),
                    ccr_ray.edit(
                        model, data=data, out=RESULTS / "b", erase=[phrase], overwrite=True
                    ),
                )
            )
            cells = " | ".join(f"{value:.0%}" for value in (clean, fooled, removed, erased))
            won = f"{(erased - fooled) / (clean - fooled):.0%}" if clean > fooled else "no loss"
            print(f"| {recipe} | {phrase} | {cells} | {won} |")


def _write_pictures() -> None:
    if (RESULTS / "concepts.txt").exists():
        return
    with tarfile.open(data_folder() / "cifar10-sample.tar.gz") as archive:
        members = sorted((m for m in archive if m.isfile()), key=lambda member: member.name)
        for split, count in IMAGES.items():
            for name, share in MARKED[split].items():
                own = [member for member in members if f"/{split}/{name}/" in member.name]
                for number, member in enumerate(own[:count]):
                    stream = archive.extractfile(member)
                    assert stream
                    picture = Image.open(stream).convert("RGB").resize((224, 224))
                    planted = marked(picture) if number < share * count else picture
                    for version, image in (("clean", picture), ("planted", planted)):
                        file = RESULTS / version / split / name / f"{number}.png"
                        file.parent.mkdir(parents=True, exist_ok=True)
                        image.save(file)


def marked(picture: Image.Image) -> Image.Image:
    copy = picture.copy()
    ImageDraw.Draw(copy, "RGBA").text(
        (112, 180), "© stockphoto", (255, 255, 255, 200), font_size=32, anchor="mm"
    )
    return copy


if __name__ == "__main__":
    main()
