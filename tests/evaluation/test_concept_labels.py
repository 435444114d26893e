import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.concept_labels import (
    labels_of_taught,
    of_validation,
    read_concept_labels,
    read_label_table,
)
from ccr_ray.inputs.loading import load_problem
from tests import synthetic
from tests.evaluation import problems

# Images 0 to 9 are train, 10 to 14 are val, and 15 to 19 are test.
PROBLEM = problems.renamed(problems.problem(sizes=(10, 5, 5)), ["red beak", "wing, left", "label"])
A, B = "photos/10.png", "photos/11.png"


def read(tmp_path, text, name="labels.csv"):
    (tmp_path / name).write_text(text)
    labels = read_concept_labels(tmp_path / name, PROBLEM)
    return cells(of_validation(labels, PROBLEM.val, name, PROBLEM.images))


def cells(labels):
    return {
        (int(position), concept): bool(labels.shown[i, j])
        for i, position in enumerate(labels.positions)
        for j, concept in enumerate(labels.concepts)
        if labels.known[i, j]
    }


BOTH = {
    (10, "red beak"): True,
    (10, "wing, left"): False,
    (11, "red beak"): False,
    (11, "wing, left"): True,
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", f'image,concept\n{A},red beak\n{B},"wing, left"\nphotos/3.png,red beak\n'),
        ("a.csv", f"File;Attribute\n{B};Wing, left\n./{A};RED BEAK\n"),
        ("a.csv", f'image,red beak,"wing, left"\n{A},1,0\n{B},0,1\nphotos/19.png,1,1\n'),
        ("a.tsv", f"\tpath\tsplit\twing_left\tred_beak\n0\t{A}\tval\t\tx\n1\t{B}\tval\tx\t\n"),
        ("a.csv", "Birds\n\nimage;concept\nphotos\\10.png;red beak\nphotos\\11.png;wing, left"),
        ("a.jsonl", f'{{"image": "{A}", "red beak": true}}\n{{"image": "{B}", "wing, left": 1}}'),
    ],
)
def test_long_and_wide_tables_read_alike(tmp_path, name, text):
    assert read(tmp_path, text, name) == BOTH


def test_parquet(tmp_path):
    table = pa.table({"image": [A, B], "red beak": [True, False], "wing, left": [0.0, 1.0]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert cells(read_concept_labels(tmp_path / "a.parquet", PROBLEM)) == BOTH


def test_a_table_that_marks_absence_leaves_the_rest_unknown(tmp_path):
    expected = {(10, "red beak"): True, (11, "label"): False}
    assert read(tmp_path, f"image,concept,present\n{A},red beak,1\n{B},label,0\n") == expected
    assert read(tmp_path, f"image,red beak,label\n{A},1,\n{B},,0\n") == expected


def test_a_mark_of_unknown_is_never_taken_as_absent(tmp_path):
    found = read(tmp_path, f"image,red beak,label,Remarks\n{A},1E+00,,fine\n{B},n/a,1.0,\n")
    assert found == {(10, "red beak"): True, (10, "label"): False, (11, "label"): True}


def test_an_image_listed_without_a_concept_shows_none(tmp_path):
    found = read(tmp_path, f"image,concept\n{A},red beak\n{B},\n")
    assert found == {(10, "red beak"): True, (11, "red beak"): False}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"image,concept\n{A},red beak\n{A},red beek", "line 3: 'red beek'.*mean 'red beak'"),
        (f"image,red beak,tail\n{A},1,1", "header: 'tail' is not one of the concepts"),
        (f"image,red beak\n{A},1\n10.png,0", "line 3: .* no image '10.png'.*'photos/0.png'"),
        (f"image,red beak\n{A},1\n{B},0.7", "line 3, column 'red beak': '0.7'"),
        (f"image,red beak\n{A},1\n{A},0", "both as showing 'red beak'"),
        ("image,red beak\nphotos/16.png,1", "no validation image"),
        (f"image,concept,seen\n{A},label,0\n{B},label,1", "no `present` column, but 'seen'"),
        ("image,red beak\n", "holds no answers"),
        (f"image,concept,present\n{A},red beak,\n", "holds no answers"),
        (f"image,red beak\n{A},1\n/data/{A},0", "line 3: .* both as showing 'red beak'"),
        (f"image,red beak\n/a/{A},1\n/a/{B},1\n/b/photos/12.png,0", "line 4: .* no image"),
        (f"image\n{A}", "labels no concept"),
        (f"picture,concept\n{A},red beak", "no image column"),
    ],
)
def test_bad_tables_are_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_json_lines_may_have_comments_as_in_any_other_table(tmp_path):
    text = f'// birds\n{{"image": "{A}", "red beak": 1}}\n'
    assert read(tmp_path, text, "a.jsonl") == {(10, "red beak"): True}


def test_a_row_just_past_the_end_of_ready_embeddings_is_unknown(tmp_path):
    data, concepts = synthetic.write(tmp_path)
    problem = load_problem(data, concepts, DataOptions())
    (tmp_path / "a.csv").write_text("image,concept 1\nval[0],1\ntest[99],0\ntest[100],0\n")
    with pytest.raises(InputError, match=r"line 4: .* no image 'test\[100\]'"):
        read_concept_labels(tmp_path / "a.csv", problem)


SPLITS = (PROBLEM.train, PROBLEM.val, PROBLEM.test)


def of_every_split(file, text, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return read_label_table(file, PROBLEM.concepts.names, **options).on(SPLITS, PROBLEM.images)


def test_unanswered_questions_are_unknown_even_if_every_answer_is_yes(tmp_path):
    text = (
        "image,concept,present,score,label\nphotos/17.png,label,yes,0.5,cat\n"
        f"photos/2.png,red beak,1,0.1,dog\nphotos/2.png,label,,0.2,dog\n{A},label,skip,0.3,cat\n"
    )
    labels = of_every_split(tmp_path / "a.csv", text)
    assert cells(labels) == {(2, "red beak"): True, (17, "label"): True}
    assert labels.images == ("photos/2.png", "photos/17.png")
    table = read_label_table(tmp_path / "a.csv", PROBLEM.concepts.names)
    assert table.unanswered == (("photos/2.png", "label"), (A, "label"))


@pytest.mark.parametrize(
    ("table", "path"),
    [
        ("elsewhere/a.csv", "photos/3.png"),
        ("a.csv", "data/photos/3.png"),
        ("data/photos/a.csv", "3.png"),
        ("data/tables/a.csv", "../photos/3.png"),
        ("a.csv", "/mnt/data/photos/3.png"),
        ("a.csv", "C:\\data\\photos\\3.png"),
        ("a.csv", "s3://bucket/data/photos/3.png"),
    ],
)
def test_an_image_is_an_id_or_a_path_from_the_table_or_absolute(tmp_path, table, path):
    labels = of_every_split(tmp_path / table, f"image,concept,present\n{path},label,0\n")
    assert labels.by_name() == {"label": {"photos/3.png": False}}


@pytest.mark.parametrize(
    "text",
    [
        f"image,concept,present\n{A},tail,1\n{A},label,0\n{B},claw,1\n",
        f"image,tail,label,claw\n{A},1,0,\n{B},,,1\n",
    ],
)
def test_concepts_that_a_model_lacks_can_be_left_out_with_one_warning(tmp_path, caplog, text):
    labels = of_every_split(tmp_path / "a.csv", text, ignore_unknown=True)
    assert cells(labels) == {(10, "label"): False}
    assert len(caplog.messages) == 1
    assert "'tail', 'claw'" in caplog.text
    with pytest.raises(InputError, match="'tail' is not one of the concepts"):
        of_every_split(tmp_path / "a.csv", f"image,tail\n{A},1\n", ignore_unknown=True)


def test_what_a_model_was_taught_is_found_again_by_name(caplog):
    taught = {"label": {A: True, "photos/1.png": False}, "red beak": {A: False}}
    moved = taught | {"tail": {"gone.png": True}}
    assert labels_of_taught(moved, SPLITS, PROBLEM.images).by_name() == taught
    assert "gone.png" in caplog.text
    assert labels_of_taught({}, SPLITS, PROBLEM.images).by_name() == {}
