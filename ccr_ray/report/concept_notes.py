"""The marks and notes that are shown with a concept's name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ccr_ray.core.concepts import Pattern, Source
from ccr_ray.evaluation.doubts import restated_classes
from ccr_ray.method.explanation import Contribution
from ccr_ray.method.model import Model

_SOURCES = {"examples": "from examples", "discovered": "discovered"}


@dataclass(frozen=True)
class ConceptNote:
    restates: str | None = None  # a class that it counts for, and whose name it contains
    everywhere: bool = False  # It fills its images, as a texture or the lighting does.
    similar_phrases: tuple[str, ...] = ()  # that detect a concept which came from images

    @property
    def remarks(self) -> list[str]:
        similar = ", ".join(f"“{phrase}”" for phrase in self.similar_phrases)
        return [
            *[f"restates the class {self.restates}"] * (self.restates is not None),
            *["everywhere in its images, like a texture"] * self.everywhere,
            *[f"similar to {similar}"] * bool(similar),
        ]


def concept_notes(model: Model, names: Iterable[str]) -> dict[str, ConceptNote]:
    """A note for each of `names` that needs one."""
    restated, notes = restated_classes(model), {}
    for name in dict.fromkeys(names):
        pattern = model.patterns.get(name, Pattern("phrase"))
        note = ConceptNote(restated.get(name), pattern.everywhere, tuple(pattern.similar_phrases))
        if note.remarks:
            notes[name] = note
    return notes


@dataclass(frozen=True)
class WeightedConcept:
    name: str
    weight: float
    source: Source = "phrase"
    restates_class: bool = False  # Its phrase names this class, so it explains nothing.
    unconfirmed: bool = False  # It may not detect what its name says.


def marked_rules(model: Model) -> dict[str, list[WeightedConcept]]:
    """`Model.rules`, with each concept's marks."""
    restated, unconfirmed = restated_classes(model), set(model.unconfirmed)
    return {
        name: [
            WeightedConcept(c, w, model.source(c), restated.get(c) == name, c in unconfirmed)
            for c, w in rule
        ]
        for name, rule in model.rules().items()
    }


def rule_in_words(rule: Sequence[WeightedConcept], most: int) -> list[str]:
    terms = [
        marked(concept, f"{concept.weight:.2f}", *["restates the class"] * concept.restates_class)
        for concept in rule[:most]
    ]
    return terms + [f"and {len(rule) - most:,} more"] * (len(rule) > most) or ["no concept"]


def _marks(source: Source, unconfirmed: bool) -> list[str]:
    return ["unconfirmed"] * unconfirmed + ([_SOURCES[source]] if source in _SOURCES else [])


def marked(concept: Contribution | WeightedConcept, *first: str) -> str:
    """The concept's name, followed in brackets by `first` and its marks."""
    words = [*first, *_marks(concept.source, concept.unconfirmed)]
    return f"{concept.name} ({', '.join(words)})" if words else concept.name


def remarks(model: Model, name: str) -> list[str]:
    """The concept's marks, followed by its note."""
    note = concept_notes(model, [name]).get(name, ConceptNote())
    return _marks(model.source(name), name in model.unconfirmed) + note.remarks


def pattern_crops(model: Model, name: str) -> list[str]:
    """The typical crops of a concept that started from images, as JPEGs in base64."""
    return [crop.jpeg for crop in model.patterns.get(name, Pattern("phrase")).crops if crop.jpeg]


def likely(presence: float) -> str:
    """A presence as a percentage, which never claims certainty.

    >>> likely(0.874), likely(0.9999)
    ('87%', '>99%')
    """
    return ">99%" if presence > 0.995 else f"{presence:.0%}"
