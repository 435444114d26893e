"""Whether a phrase says again what another says."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ccr_ray.concepts.candidates import Candidates
from ccr_ray.concepts.evidence import Evidence, Floats
from ccr_ray.core.concepts import Concepts
from ccr_ray.data.names import words_of

# Both must hold. Encoders put "red beak" beside "orange beak", and only the images tell whether
# that difference matters; yet in a few classes, unrelated phrases also rise and fall together.
_COSINE = 0.75  # of the two vectors, less the mean of all phrases
_CORRELATION = 0.9  # of their scores


class DuplicateFinder:
    """Remembers phrases, each with the reason for which a candidate like it is dropped."""

    def __init__(self, candidates: Candidates, evidence: Evidence) -> None:
        self._phrases, self._evidence = candidates.phrases, evidence
        self._centre = np.concatenate([self._phrases.vectors, candidates.general]).mean(axis=0)
        self._by_words: dict[tuple[str, ...], str] = {}
        self._reasons: list[str] = []
        self._vectors: list[Floats] = []
        self._directions = np.empty((0, len(self._centre)), np.float32)  # with room to spare

    def add(self, at: int, reason: str) -> None:
        """Remember this candidate. `reason` has a field for its phrase."""
        self._remember(self._phrases.names[at], self._phrases.vectors[at], reason)

    def add_all(self, concepts: Concepts, reason: str) -> None:
        for phrase, vector in zip(concepts.names, concepts.vectors, strict=True):
            self._remember(phrase, vector, reason)

    def find(self, at: int) -> str | None:
        """Why this candidate is a duplicate, if it is one."""
        if reason := self._by_words.get(_stems(self._phrases.names[at])):
            return reason
        vector = self._phrases.vectors[at]
        cosines = self._directions[: len(self._reasons)] @ self._direction(vector)
        near = sorted(np.flatnonzero(cosines >= _COSINE), key=lambda other: -cosines[other])
        for other in near:
            if self._evidence.correlation(vector, self._vectors[other]) >= _CORRELATION:
                return self._reasons[other]
        return None

    def directions(self, candidates: Sequence[int]) -> Floats:
        """Unit rows, whose cosines say how alike these candidates are in meaning."""
        return self._direction(self._phrases.vectors[list(candidates)])

    def _remember(self, phrase: str, vector: Floats, reason: str) -> None:
        count = len(self._reasons)
        if count == len(self._directions):
            self._directions = np.pad(self._directions, ((0, count + 1), (0, 0)))
        self._directions[count] = self._direction(vector)
        self._vectors.append(vector)
        self._reasons.append(reason.format(phrase))
        self._by_words.setdefault(_stems(phrase), self._reasons[-1])

    def _direction(self, vector: Floats) -> Floats:
        centred: Floats = vector - self._centre
        return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-12)


def _stems(phrase: str) -> tuple[str, ...]:
    """The words without articles or a final s."""
    words = [word for word in words_of(phrase) if word not in ("a", "an", "the")]
    return tuple(word[:-1] if len(word) > 3 and word[-1] == "s" else word for word in words) or (
        phrase,
    )
