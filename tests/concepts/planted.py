"""Embeddings made of known parts: each phrase is an axis, and an image the sum of what it shows."""

import numpy as np

from tests.synthetic import unit

SHOWS = {
    "hare": ["hares", "long ears", "soft fur", "daylight"],
    "snail": ["snails", "spiral shell", "slime", "daylight"],
    "slug": ["a slug", "orange skin", "slime", "daylight"],
}
PRESENT = list(dict.fromkeys(phrase for phrases in SHOWS.values() for phrase in phrases))
ABSENT = [f"absent thing {n}" for n in range(40)]
AXES = [*PRESENT, "only in validation", "faint trace", *ABSENT]
DIM = len(AXES)


def axis(name):
    return np.eye(DIM)[AXES.index(name)]


def write(folder, *, shows=SHOWS):
    """The paths of DATA and of a vocabulary of ready vectors."""
    rng = np.random.default_rng(0)
    images = {"classes": np.array(list(shows))}
    for split in ("train", "val", "test"):
        y = np.arange(30 * len(shows)) % len(shows)
        x = np.array([sum(map(axis, phrases)) for phrases in shows.values()])[y]
        x += 0.1 * rng.normal(size=x.shape)
        # This separates the first class perfectly, by being less absent there than elsewhere.
        x[:, AXES.index("faint trace")] = np.where(y == 0, -0.2, -0.3)
        if split != "train":
            x[y == 0] += 3 * axis("only in validation")
        images |= {f"{split}_x": unit(x).astype(np.float16), f"{split}_y": y}
    vectors = {name: axis(name) for name in AXES}
    vectors["lengthy ears"] = 0.97 * axis("long ears") + 0.24 * axis(ABSENT[0])
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", **images)
    np.savez(
        folder / "vocabulary.npz",
        names=np.array(list(vectors)),
        embeddings=np.array(list(vectors.values()), np.float32),
    )
    return folder / "data.npz", folder / "vocabulary.npz"
