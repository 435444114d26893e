"""Drawn scenes, in which it is known exactly which phrases each image shows."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from ccr_ray.io.storage import Location

# Shape -> its corners, and how far every other one lies from the centre.
_SHAPES = {"circle": (60, 1.0), "square": (4, 1.0), "triangle": (3, 1.0), "star": (10, 0.42)}
_COLOURS = {
    "red": (220, 30, 30),
    "blue": (30, 70, 220),
    "green": (30, 160, 50),
    "yellow": (245, 215, 20),
}
_BACKGROUNDS = ("black", "white", "striped", "checkered")
_ABSENT = (
    *("a heart", "a football", "a pyramid", "a ring", "an arrow", "a flag", "a flower", "a dog"),
    *("the colour purple", "the colour pink", "a wooden background", "a grassy background"),
)
# A class fixes two of shape, colour and background, and leaves the third to chance. Its name says
# nothing, so the rules have to come from the images.
_CLASSES = {
    "A": {"shape": "circle", "colour": "red"},
    "B": {"shape": "square", "colour": "blue"},
    "C": {"shape": "triangle", "background": "striped"},
    "D": {"shape": "star", "background": "black"},
    "E": {"colour": "green", "background": "checkered"},
    "F": {"colour": "yellow", "background": "white"},
}
_IMAGES_A_CLASS = {"train": 16, "val": 4, "test": 10}
_SIDE, _OVERSAMPLING = 224, 2


@dataclass(frozen=True)
class Scene:
    shape: str
    colour: str
    background: str

    @property
    def phrases(self) -> tuple[str, str, str]:
        return f"a {self.shape}", f"the colour {self.colour}", f"a {self.background} background"


def all_phrases() -> list[str]:
    """Those that some scenes show, and as many that none does."""
    scenes = map(Scene, _SHAPES, _COLOURS, _BACKGROUNDS)
    return [*(phrase for scene in scenes for phrase in scene.phrases), *_ABSENT]


def write_scenes(folder: Location, seed: int) -> dict[str, Scene]:
    """Write class folders under train, val and test. Returns each file's scene, by its path."""
    rng, scenes = np.random.default_rng(seed), {}
    for split, count in _IMAGES_A_CLASS.items():
        for name in _CLASSES:
            for number in range(count):
                path = f"{split}/{name}/{number}.png"
                scenes[path] = _scene_of(name, rng)
                content = io.BytesIO()
                draw(scenes[path], rng).save(content, "PNG")
                # A file that is left alone keeps its place in the embedding cache.
                file = folder / path
                if not file.is_file() or file.read_bytes() != content.getvalue():
                    file.write_bytes(content.getvalue())
    return scenes


def draw(scene: Scene, rng: np.random.Generator) -> Image.Image:
    side = _SIDE * _OVERSAMPLING
    rows, columns = np.indices((side, side)) // rng.integers(side // 14, side // 7)
    light = {
        "black": np.zeros_like(rows),
        "white": np.ones_like(rows),
        "striped": columns % 2,
        "checkered": (rows + columns) % 2,
    }[scene.background]
    greys = (110, 190) if light.min() < light.max() else (0, 255)
    image = Image.fromarray(np.array(greys, np.uint8)[light]).convert("RGB")
    corners, inner = _SHAPES[scene.shape]
    radius, (x, y) = side * rng.uniform(0.26, 0.38), side * rng.uniform(0.4, 0.6, 2)
    turn = rng.uniform(-0.1, 0.1) + (math.pi / 4 if corners == 4 else -math.pi / 2)
    angles = turn + np.arange(corners) * 2 * math.pi / corners
    lengths = radius * np.where(np.arange(corners) % 2, inner, 1)
    points = zip(x + lengths * np.cos(angles), y + lengths * np.sin(angles), strict=True)
    ImageDraw.Draw(image).polygon(list(points), fill=_COLOURS[scene.colour])
    return image.reduce(_OVERSAMPLING)


def _scene_of(name: str, rng: np.random.Generator) -> Scene:
    """A scene that fits this class and no other."""
    options = {"shape": list(_SHAPES), "colour": list(_COLOURS), "background": _BACKGROUNDS}
    while True:
        drawn = {key: str(rng.choice(values)) for key, values in options.items()} | _CLASSES[name]
        if sum(fixed.items() <= drawn.items() for fixed in _CLASSES.values()) == 1:
            return Scene(**drawn)
