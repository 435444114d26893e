"""Small seeded images, and what plain open_clip makes of them."""

import numpy as np
import open_clip
import torch
from PIL import Image


def random_image(seed, size=(48, 40)):
    """Smooth blotches, so that two images differ even once they are resized."""
    blotches = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def write_images(root, counts, *, seed=0):
    """`counts` maps a folder to its number of images. Returns the files, sorted."""
    files = []
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            files.append(root / folder / f"{number:04}.bmp")
            random_image([seed, len(files)]).save(files[-1])
    return sorted(files)


@torch.no_grad()
def plain_open_clip(spec, images):
    model, transform = open_clip.create_model_from_pretrained(spec)
    images = [image if isinstance(image, Image.Image) else Image.open(image) for image in images]
    batch = torch.stack([transform(image) for image in images])
    return model.eval().encode_image(batch, normalize=True).numpy()


def assert_same_vectors(found, expected):
    """Row by row, and far closer than two different images come."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(np.float32), expected, atol=2e-3)


def assert_holds(store, root, spec):
    """Every vector of the store is open_clip's for the file that its row names."""
    positions = np.flatnonzero(store.embedded)
    files = [root / store.manifest.row(at)["path"] for at in positions]
    assert_same_vectors(store.vectors(positions), plain_open_clip(spec, files))
