import dataclasses

import numpy as np
import pytest

from ccr_ray.concepts.candidates import VOCABULARY, load_candidates
from ccr_ray.concepts.evidence import gather_evidence
from ccr_ray.concepts.selection import Contrast, select_phrases
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.concepts import read_concepts
from tests.concepts import planted


def load(folder, **shape):
    data, vocabulary = planted.write(folder, **shape)
    return load_candidates(data, DataOptions(), vocabulary=vocabulary)


def only(candidates, names):
    at = [candidates.phrases.names.index(name) for name in names]
    phrases = Concepts(tuple(names), candidates.phrases.vectors[at])
    return dataclasses.replace(candidates, phrases=phrases)


def reasons(selection):
    return {decision.phrase: decision.reason for decision in selection.decisions}


def test_the_vocabulary_is_large_and_distinct():
    listed = read_concepts(VOCABULARY)
    assert len(listed.names) >= 4000
    assert listed.warnings == ()


def test_each_class_gets_what_it_shows_and_every_phrase_a_reason(tmp_path):
    problem, candidates = load(tmp_path)
    selection = select_phrases(problem, candidates)
    ears = {"long ears", "lengthy ears"}
    (kept,) = ears & set(selection.phrases)
    assert {name: set(own) for name, own in selection.by_class.items()} == {
        "hare": {kept, "soft fur"},
        "snail": {"spiral shell", "slime"},
        "slug": {"orange skin", "slime"},
    }
    why = reasons(selection)
    assert set(why) == set(candidates.phrases.names)
    assert why["soft fur"] == "separates 'hare' from the other classes"
    assert why["hares"] == "restates the class 'hare'"
    assert why[(ears - {kept}).pop()] == f"nearly duplicates {kept!r}"
    assert why["daylight"] == "does not separate the classes that show it"
    assert why["faint trace"] == "no image shows it"
    assert why["only in validation"] in ("no image shows it", "too few images show it")


def test_a_synonym_of_a_class_restates_it(tmp_path):
    problem, candidates = load(tmp_path)
    names = Concepts(("snail",), planted.axis("spiral shell")[None].astype(np.float32))
    selection = select_phrases(problem, dataclasses.replace(candidates, class_names=names))
    assert reasons(selection)["spiral shell"] == "restates the class 'snail'"


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_any_count_is_met_and_covers_every_class(tmp_path, count):
    selection = select_phrases(*load(tmp_path), count=count)
    assert len(selection.phrases) == count
    assert list(selection.by_class) == ["hare", "snail", "slug"]


def test_few_phrases_go_to_what_classes_share(tmp_path):
    shows = {f"class {n}": ["slime"] for n in range(3)} | {"last": ["soft fur"]}
    assert select_phrases(*load(tmp_path, shows=shows), count=2).by_class == shows


def test_a_class_that_nothing_describes_gets_a_stand_in_and_a_warning(tmp_path, caplog):
    problem, candidates = load(tmp_path)
    selection = select_phrases(problem, only(candidates, ["slime", "orange skin", "daylight"]))
    assert len(selection.by_class["hare"]) == 1
    assert "describes hare well" in caplog.text


def test_a_rival_rules_out_what_the_two_share(tmp_path):
    selection = select_phrases(*load(tmp_path), contrasts=[Contrast(1, 2), Contrast(2, 1)])
    assert selection.by_class == {"snail": ["spiral shell"], "slug": ["orange skin"]}


def test_class_names_alone_are_refused(tmp_path):
    problem, candidates = load(tmp_path)
    with pytest.raises(InputError, match="'hares', for one, restates the class"):
        select_phrases(problem, only(candidates, ["hares"]))


def test_separation_is_cohens_d(tmp_path):
    problem, candidates = load(tmp_path)
    evidence = gather_evidence(problem.train, 4, candidates)  # The last class has no images.
    scores, y = problem.train.x.astype(float) @ candidates.phrases.vectors.T, problem.train.y
    for rival, others in ((None, y != 1), (2, y == 2)):
        own, rest = scores[y == 1], scores[others]
        expected = (own.mean(0) - rest.mean(0)) / np.sqrt((own.var(0) + rest.var(0)) / 2)
        np.testing.assert_allclose(evidence.separation(1, rival), expected, rtol=1e-3, atol=1e-3)


def test_a_second_phrase_says_something_new(tmp_path):
    problem, candidates = load(tmp_path)
    ears, fur, other = map(planted.axis, ["long ears", "soft fur", planted.ABSENT[0]])
    # The two of ears beat the one of fur, and differ too much to be duplicates.
    vectors = [ears, 0.7 * ears + 0.71 * planted.axis("hares"), 0.8 * fur + 0.6 * other]
    vectors += map(planted.axis, planted.ABSENT[1:])
    names = ("ears", "tall ears", "fur", *planted.ABSENT[1:])
    offered = dataclasses.replace(candidates, phrases=Concepts(names, np.float32(vectors)))
    listed = select_phrases(problem, offered, contrasts=[Contrast(0)]).by_class["hare"]
    assert listed[1] == "fur"
    assert set(listed[:3]) == {"ears", "tall ears", "fur"}
