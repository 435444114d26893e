"""`ccr edit` and `ccr ask`: names, cuts, examples, answers, and what they report."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import ccr_ray
from ccr_ray import InputError
from ccr_ray.inputs.for_model import problem_of
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.io.lock import claimed_folder
from tests import planted
from tests.evaluation.problems import without_folds
from tests.sweeps import rows
from tests.wardrobe import wardrobe

NAMES = planted.PARTS + planted.NEVER_SHOWN
QUICK = {"epochs": 3, "min_batches": 8}
PLAIN = {"epochs": 1, "trainer": "plain"}
SIZES = {"train": 150, "val": 60, "test": 30}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    data, concepts = planted.write(folder, sizes=SIZES.values(), noise=0.2)
    ccr_ray.train(data, concepts=concepts, out=folder / "folded", recipe="rules", settings=QUICK)
    without_folds(folder / "folded", folder / "model")
    return folder


def edit(base, out, model=None, **given):
    return ccr_ray.edit(model or base / "model", data=base / "data.npz", out=out, **given)


def is_shown(image, concept):
    split, row = image.rstrip("]").split("[")
    shown = planted.images(SIZES[split], list(SIZES).index(split), noise=0.2)[2]
    return bool(shown[int(row), NAMES.index(concept)])


def write_rows(file, table):
    with open(file, "w", newline="") as stream:
        csv.writer(stream).writerows([("image", "concept", "present"), *table])
    return file


def test_renaming_changes_the_name_alone(base, tmp_path):
    result = edit(base, tmp_path / "a", rename=["Fins=wings", "wings=fins"])
    old, new = map(ccr_ray.load_model, (base / "model", result.model))
    swapped = {"fins": "wings", "wings": "fins"}
    assert new.concepts == [swapped.get(name, name) for name in old.concepts]
    assert all(torch.equal(new.tensors()[name], value) for name, value in old.tensors().items())
    assert (result.change.pictures, result.change.within_noise) == ([], True)
    assert "<html" in (tmp_path / "a/report.html").read_text()


def test_a_cut_holds_through_renaming_until_it_is_released(base, tmp_path):
    def cut_of(result, name):
        model = ccr_ray.load_model(result.model)
        return model.cuts[model.concepts.index(name)].item(), dict(model.constraints.cuts)

    first = edit(base, tmp_path / "a", cut=["fins=0.125"], settings={"rule_size": 2})
    second = edit(base, tmp_path / "b", first.model, rename={"fins": "flippers"}, remove="a sail")
    assert cut_of(second, "flippers") == (pytest.approx(0.125), {"flippers": 0.125})
    assert ccr_ray.load_model(second.model).params.rule_size == 2
    third = edit(base, tmp_path / "c", second.model, cut={"flippers": "auto"})
    assert cut_of(third, "flippers")[0] != pytest.approx(0.125)


def test_a_harmful_edit_is_told_from_noise_on_the_same_folds(base, tmp_path):
    harmful = ["fins", "scales, shiny", "a beak", "wings"]
    result = edit(base, tmp_path / "a", base / "folded", remove=harmful)
    change = result.change
    assert (change.images, change.folds) == (SIZES["train"] + SIZES["val"], 4)
    assert change.low < change.after - change.before < change.high < 0
    assert not change.within_noise
    gained = sum((p.after == p.label) - (p.before == p.label) for p in change.pictures)
    assert gained / change.images == pytest.approx(change.after - change.before)
    assert {one.image.split("[")[0] for one in change.pictures} == {"train", "val"}
    assert json.loads((tmp_path / "a/edit.json").read_text())["change"]["high"] == change.high


def test_questions_are_answered_learnt_from_and_never_asked_again(base, tmp_path):
    def ask(model, name):
        asked = ccr_ray.ask(model, data=base / "data.npz", out=tmp_path / name, count=80)
        table = rows(tmp_path / name)
        assert {row["present"] for row in table} == {""}
        pairs = {(row["image"], row["concept"]) for row in table}
        splits = [image.split("[")[0] for image, _ in pairs]
        assert (splits.count("train"), splits.count("val")) == (68, asked.kept_aside)
        return sorted(pairs)

    first = ask(base / "model", "first.csv")
    with pytest.raises(InputError, match="may hold answers"):
        ask(base / "model", "first.csv")
    blank, answered = first[:5], first[5:]
    filled = [*((*p, "") for p in blank), *((*p, int(is_shown(*p))) for p in answered)]
    result = edit(base, tmp_path / "a", concept_labels=write_rows(tmp_path / "f.csv", filled))
    aside = [is_shown(*pair) for pair in answered if pair[0].startswith("val")]
    figure = result.true_reasons_before
    assert (result.answers, figure.answers, figure.share) == (75, 12, np.mean(aside))
    assert figure.low < np.mean(aside) <= figure.high
    now = result.true_reasons_after
    assert (
        f"<dd>{round(now.share * now.answers)} of {now.answers}</dd><dt>true reasons"
        in (tmp_path / "a/report.html").read_text()
    )

    renamed = edit(base, tmp_path / "b", result.model, rename=[f"{n}=my {n}" for n in NAMES])
    again = [(image, name.removeprefix("my ")) for image, name in ask(renamed.model, "again.csv")]
    assert not set(again) & set(first)


def test_only_training_images_teach(base, tmp_path):
    def taught_by(split):
        table = [(f"{split}[{n}]", "fins", 0) for n in range(2, 30, 3)]  # These are all fish.
        labels = write_rows(tmp_path / f"{split}.csv", table)
        return ccr_ray.load_model(edit(base, tmp_path / split, concept_labels=labels).model)

    original, fins = ccr_ray.load_model(base / "model"), NAMES.index("fins")
    assert taught_by("train").cuts[fins] > original.cuts[fins]
    assert torch.equal(taught_by("val").weights, original.weights)
    # Answers about one concept are no sample of the reasons, so they give no headline.
    assert "<dt>true reasons" not in (tmp_path / "val/report.html").read_text()
    assert "labelled reasons are true" in (tmp_path / "val/report.html").read_text()
    with pytest.raises(InputError, match="only test"):
        taught_by("test")


def test_patterns_are_discovered_only_when_asked_for_and_then_kept(base, tmp_path):
    def patterns(result):
        model = ccr_ray.load_model(result.model)
        return {name: model.text_vectors[model.concepts.index(name)] for name in model.patterns}

    wordless = edit(base, tmp_path / "a", remove=["fins", "scales, shiny"])
    assert not patterns(wordless)
    discovering = edit(base, tmp_path / "b", wordless.model, settings={"discover": 1})
    found = patterns(discovering)
    name = next(iter(found))
    later = edit(base, tmp_path / "c", discovering.model, rename={name: "fishy"}, remove="a beak")
    kept, model = patterns(later), ccr_ray.load_model(later.model)
    assert set(kept) == set(found) - {name} | {"fishy"}
    assert torch.equal(kept["fishy"], found[name])
    assert (model.source("fishy"), model.has_name("fishy")) == ("discovered", True)


@pytest.mark.parametrize("splits", [("train",), ("train", "val", "test")])
def test_a_new_class_is_added_and_the_answers_names_rules_and_splits_stay(splits, tmp_path, caplog):
    full, concepts = planted.write(tmp_path)
    arrays = {k: v for k, v in np.load(full).items() if k.startswith((*splits, "classes"))}
    for split in splits:  # The birds come last, so that the other images keep their names.
        order = np.argsort(arrays[f"{split}_y"] == 1, kind="stable")
        arrays |= {f"{split}_{part}": arrays[f"{split}_{part}"][order] for part in "xy"}
    np.savez(full, **arrays)
    fewer = {"classes": np.array(["cat", "fish"])}
    for split in splits:
        x, y = (arrays[f"{split}_{part}"][arrays[f"{split}_y"] != 1] for part in "xy")
        fewer |= {f"{split}_x": x, f"{split}_y": y // 2}
    np.savez(two := tmp_path / "two.npz", **fewer)
    ccr_ray.train(two, concepts=concepts, out=tmp_path / "model", recipe="rules", settings=QUICK)
    labels = write_rows(tmp_path / "a.csv", [(f"train[{n}]", "fins", n % 2) for n in range(12)])
    given = {"rename": ["fins=flippers"], "concept_labels": labels}
    model = without_folds(tmp_path / "model", tmp_path / "model")
    first = ccr_ray.edit(model, data=two, out=tmp_path / "a", **given)

    result = edit(tmp_path, tmp_path / "b", first.model)
    old, new = map(ccr_ray.load_model, (first.model, result.model))
    assert (result.new_classes, new.classes) == (["bird"], ["cat", "fish", "bird"])
    assert (new.taught, new.concepts) == (old.taught, old.concepts)
    assert all({*dict(new.rules()[c])} == {*dict(rule)} for c, rule in old.rules().items())
    assert new.rules()["bird"][0][0] in ("a beak", "wings")
    assert result.before.accuracy == first.after.accuracy
    assert {change.name: change.after for change in result.classes}["bird"] > 0.9
    again = ccr_ray.evaluate(result.model, full, split="val")
    assert again.accuracy == result.after.accuracy
    assert "differs from the model" not in caplog.text
    mixed, _ = planted.write(tmp_path / "mixed")
    with pytest.raises(InputError, match="Put the rows of bird last"):
        ccr_ray.edit(first.model, data=mixed, out=tmp_path / "c")
    with pytest.raises(InputError, match="lacks classes of the model: bird"):
        ccr_ray.edit(result.model, data=two, out=tmp_path / "c", remove=["a sail"])


def test_a_concept_from_examples_enters_a_rule_only_once_its_questions_are_answered(base, tmp_path):
    given = {"example": ["fishy=train[2]", "fishy=train[5]"], "remove": ["fins", "scales, shiny"]}
    first = edit(base, tmp_path / "a", **given)
    assert [concept.name for concept in first.concepts if concept.waiting] == ["fishy"]
    assert "fishy" not in dict(ccr_ray.load_model(first.model).rules()["fish"])
    asked = ccr_ray.ask(first.model, data=base / "data.npz", out=tmp_path / "q.csv", count=8)
    table = [(r["image"], "fishy", int(is_shown(r["image"], "fins"))) for r in rows(asked.out)]
    assert (asked.concepts, {said for *_, said in table}) == (["fishy"], {0, 1})
    labels = write_rows(tmp_path / "q.csv", table)
    (fishy, *_) = edit(base, tmp_path / "b", first.model, concept_labels=labels).concepts
    assert (fishy.name, fishy.waiting, fishy.answers) == ("fishy", False, 8)
    assert "fish" in fishy.joined


def test_the_answers_that_the_model_does_not_follow_are_listed(base, tmp_path):
    """The cut is set so high that the concept is found nowhere."""
    labels = write_rows(tmp_path / "a.csv", [(f"train[{n}]", "fins", n // 2) for n in range(3)])
    result = edit(base, tmp_path / "a", cut=["fins=99"], concept_labels=labels)
    fins = result.concepts[0]
    assert [(answer.image, answer.present) for answer in fins.not_followed] == [("train[2]", True)]
    assert (fins.name, fins.found_after, fins.answers) == ("fins", 0, 3)
    assert "follows 2 of your 3 answers" in fins.words


def test_an_output_folder_has_one_writer(base, tmp_path):
    with claimed_folder(tmp_path), pytest.raises(InputError, match="Another command"):
        edit(base, tmp_path, remove=["a sail"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"add": ["Fins"]}, "'Fins' twice, once as 'fins'"),
        ({"add": ["a tail", "A  TAIL"]}, "twice"),
        ({"reword": ["fins=flippers", "FINS=paddles"]}, "given twice for 'fins'"),
        ({"reword": ["fins=Wings"]}, "twice"),
        ({"rename": ["fins=Wings"]}, "twice"),
        ({"rename": ["fins= "]}, "empty"),
        ({"rename": ["fins=x"], "remove": ["fins"]}, "no concept 'fins'"),
        ({"erase": ["a watermark"], "add": ["A Watermark"]}, "is erased"),
        ({"cut": ["fins=high"]}, "Give a score"),
        ({"cut": ["fins=nan"]}, "finite"),
        ({"cut": ["fins=1", "fins=2"]}, "given twice"),
        ({"example": ["spots=a.png@9,9,1,1"]}, "left, top, right and bottom"),
        ({"example": ["spots=a.png@1,2,3"]}, "left, top, right and bottom"),
        ({"example": ["spots=test[0]"]}, "neither a file nor the name of a training image"),
        ({"example": ["fins=train[0]"]}, "twice"),
        ({"settings": {"regions": True}}, "regions"),
        ({"settings": {"epoch": 3}}, "Did you mean 'epochs'"),
    ],
)
def test_a_contradictory_edit_is_refused(given, message, base, tmp_path):
    with pytest.raises(InputError, match=message):
        edit(base, tmp_path, **given)
    assert not (tmp_path / "config.json").exists()


def test_an_erased_phrase_cannot_come_back_later(tmp_path):
    data, concepts = planted.write(tmp_path, marked=((0.5, 0.2, 0.2),) * 3, mark=3)
    ccr_ray.train(data, concepts=concepts, out=tmp_path / "model", settings=PLAIN)
    erased = edit(tmp_path, tmp_path / "a", erase=["a watermark"])
    assert erased.removed == erased.erased == ["a watermark"]
    for given in ({"add": ["A watermark"]}, {"rename": ["fins=a watermark"]}):
        with pytest.raises(InputError, match="is erased"):
            edit(tmp_path, tmp_path / "b", erased.model, **given)


def test_examples_make_a_concept_and_answers_follow_its_wording(tmp_path_factory, tmp_path):
    folder = wardrobe(tmp_path_factory.getbasetemp())
    outside = shutil.copy(folder / "images/test/sneaker/00.png", tmp_path / "a@b.png")
    copy = shutil.copy(folder / "images/train/sneaker/03.png", tmp_path)
    asked = ccr_ray.ask(folder / "model", data=folder / "store", out=tmp_path / "q.csv", count=1)
    (question,), (concept,) = rows(asked.out), asked.concepts
    first = ccr_ray.edit(
        without_folds(folder / "model", tmp_path / "model"),
        data=folder / "store",
        out=tmp_path / "a",
        example=[f"a low shoe={outside}@0,40,112,90", f"A low shoe={copy}"],
        reword={concept: "something else"},
        concept_labels=write_rows(tmp_path / "a.csv", [(question["image"], concept, 1)]),
    )
    given = {"rename": ["something else=this", "a low shoe=a shoe"], "remove": ["a waistband"]}
    given["remove"] = ["shoelaces"] if concept == "a waistband" else given["remove"]
    second = ccr_ray.edit(first.model, data=folder / "store", out=tmp_path / "b", **given)
    model = ccr_ray.load_model(second.model)
    assert model.taught == {"this": {question["image"]: True}}
    assert (first.added, model.source("a shoe")) == (["a low shoe"], "examples")
    boxed, copied = model.patterns["a shoe"].crops
    images = problem_of(model, folder / "store", ccr_ray.DataOptions()).images
    assert images.name(copied.position) == "train/sneaker/03.png"  # So it is never held out.
    assert boxed.jpeg
    assert model.grid.overlaps((0, 40, 112, 90), (112, 112))[boxed.region] > 0

    files = sorted((folder / "images/test").glob("*/*.png"))
    regions = encoder_for(model.encoder).encode_regions(
        [Image.open(f).convert("RGB") for f in files]
    )
    scores = model.scores(regions[1])[:, model.concepts.index("a shoe")]
    assert {files[at].parent.name for at in scores.topk(3).indices} == {"sneaker"}
