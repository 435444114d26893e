import dataclasses

import numpy as np
import pytest

from ccr_ray import DataOptions, InputError, recipe
from ccr_ray.concepts.suggestions import suggest_phrases
from ccr_ray.data.concepts import read_concepts
from ccr_ray.embedding.encoders.vocabulary import VOCABULARY
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.workflows.suggest import load_candidates
from tests import planted_regions
from tests.concepts import planted


def suggested(folder, only=None, shows=planted.SHOWS, **arguments):
    data, vocabulary = planted.write(folder, shows=shows)
    problem = load_candidates(data, DataOptions(), vocabulary, None)
    offered = problem.concepts
    offered = offered.take([offered.names.index(name) for name in only or offered.names])
    return suggest_phrases(TrainingSet.of(problem), offered, recipe("rules"), **arguments)


def reasons(selection):
    return {decision.phrase: decision.reason for decision in selection.decisions}


def test_the_vocabulary_is_large_and_distinct():
    listed = read_concepts(VOCABULARY)
    assert len(listed.names) >= 4000
    assert listed.warnings == ()


def test_each_class_gets_what_it_shows_and_every_phrase_a_reason(tmp_path):
    selection = suggested(tmp_path)
    ears = {"long ears", "lengthy ears"}
    (kept,) = ears & set(selection.phrases)
    assert {name: set(own) for name, own in selection.by_class.items()} == {
        "hare": {kept, "soft fur"},
        "snail": {"spiral shell", "slime"},
        "slug": {"orange skin", "slime"},
    }
    why = reasons(selection)
    assert len(why) == len(planted.AXES) + 1
    assert why["soft fur"] == "separates 'hare' from the other classes"
    assert why["hares"] == "restates the class 'hare'"
    assert why[(ears - {kept}).pop()] == f"nearly duplicates {kept!r}"
    assert why["faint trace"] == "no image shows it"
    assert why["only in validation"] in ("no image shows it", "too few images show it")


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_any_count_is_met_and_classes_take_turns(tmp_path, count):
    selection = suggested(tmp_path, count=count)
    assert len(selection.phrases) == count
    assert len(selection.by_class) >= min(count, 3)


def test_few_phrases_go_to_what_classes_share(tmp_path):
    shows = {"a": ["slime"], "b": ["slime"], "c": ["soft fur"], "d": ["long ears"]}
    assert suggested(tmp_path, shows=shows, count=1).by_class == {"a": ["slime"], "b": ["slime"]}


def test_a_class_that_nothing_describes_gets_no_phrase_and_a_warning(tmp_path, caplog):
    selection = suggested(tmp_path, only=["spiral shell", "orange skin", "daylight"])
    assert selection.by_class == {"snail": ["spiral shell"], "slug": ["orange skin"]}
    assert "does not cover hare:" in caplog.text


def test_a_rival_rules_out_what_the_two_share(tmp_path):
    by_class = suggested(tmp_path, pairs=[(1, 2)]).by_class
    assert by_class == {"snail": ["spiral shell"], "slug": ["orange skin"]}


def test_class_names_alone_are_refused(tmp_path):
    with pytest.raises(InputError, match="'hares', for one, restates the class"):
        suggested(tmp_path, only=["hares"])


def test_the_best_of_a_bad_vocabulary_is_not_offered(caplog):
    """Each phrase rises with one class, by far less than general phrases do by chance."""
    axes, good = planted_regions.AXES, planted_regions.phrases()
    faint = dataclasses.replace(good, vectors=(0.15 * axes[:8] + 0.99 * axes[30:38]))
    data, config = planted_regions.make_images(150, seed=0).data, recipe("grounded")
    assert len(suggest_phrases(data, good, config).phrases) == 6
    assert suggest_phrases(data, faint, config).phrases == []
    assert "does not cover bedroom, kitchen" in caplog.text.replace(" and", ",")


def test_a_synonym_of_a_class_restates_it():
    data = planted_regions.make_images(150, seed=0).data
    data.class_vectors = planted_regions.AXES[
        [0, 30, 31]
    ]  # The first class is named as its bed is.
    by_class = suggest_phrases(data, planted_regions.phrases(), recipe("grounded")).by_class
    assert by_class["bedroom"] == ["a lamp"]


def test_separation_is_cohens_d(tmp_path):
    (fur,) = (d for d in suggested(tmp_path).decisions if d.phrase == "soft fur")
    with np.load(tmp_path / "data.npz") as arrays:
        scores, y = arrays["train_x"] @ planted.axis("soft fur"), arrays["train_y"]
    spread = np.sqrt(np.mean([scores[y == label].var() for label in range(3)]))
    expected = (scores[y == 0].mean() - scores[y != 0].mean()) / spread
    assert fur.separation == pytest.approx(expected, abs=0.02)
