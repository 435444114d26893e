import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.concept_labels import (
    labelled_problem,
    labels_of_taught,
    read_label_table,
)
from ccr_ray.workflows.check import check
from tests import layouts, synthetic
from tests.evaluation import problems

# Images 0 to 9 are train, 10 to 14 are val, and 15 to 19 are test.
PROBLEM = problems.renamed(problems.problem(sizes=(10, 5, 5)), ["red beak", "wing, left", "label"])
A, B = "photos/10.png", "photos/11.png"


SPLITS = (PROBLEM.train, PROBLEM.val, PROBLEM.test)
BLANK_IS_NO = DataOptions(blank_means_no=True)


def of_every_split(file, text, names=PROBLEM.concepts.names, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return read_label_table(file, names, **options).on(SPLITS, PROBLEM.images)


def read(tmp_path, text, name="labels.csv", **options):
    labels = of_every_split(tmp_path / name, text, **options)
    return cells(labels.only(PROBLEM.val.positions))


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
    assert read(tmp_path, text, name, options=BLANK_IS_NO) == BOTH


def test_parquet(tmp_path):
    table = pa.table({"image": [A, B], "red beak": [True, False], "wing, left": [0.0, 1.0]})
    pq.write_table(table, tmp_path / "a.parquet")
    table = read_label_table(tmp_path / "a.parquet", PROBLEM.concepts.names)
    assert cells(table.on(SPLITS, PROBLEM.images)) == BOTH


def test_a_table_that_marks_absence_leaves_the_rest_unknown(tmp_path):
    expected = {(10, "red beak"): True, (11, "label"): False}
    assert read(tmp_path, f"image,concept,present\n{A},red beak,1\n{B},label,0\n") == expected
    assert read(tmp_path, f"image,red beak,label\n{A},1,\n{B},,0\n") == expected


@pytest.mark.parametrize("text", [f"image,label\n{A},x\n{B},\n", f"image,concept\n{A},label\n{B},"])
def test_a_blank_is_unknown_unless_the_user_says_that_it_means_no(tmp_path, caplog, text):
    assert read(tmp_path, text) == {(10, "label"): True}
    assert "--blank-means-no" in caplog.text
    assert read(tmp_path, text, options=BLANK_IS_NO) == {(10, "label"): True, (11, "label"): False}


def test_a_mark_of_unknown_is_never_taken_as_absent(tmp_path):
    text = f"image,red beak,label,Remarks\n{A},1E+00,,fine\n{B},n/a,1.0,\n"
    found = read(tmp_path, text, options=BLANK_IS_NO)
    assert found == {(10, "red beak"): True, (10, "label"): False, (11, "label"): True}


C = "photos/12.png"


def task(image, *ticks, group="choice"):
    """One of Label Studio's, with an annotation for each list of ticked choices."""
    results = ([{"from_name": group, "value": {"choices": t}}] if t else [] for t in ticks)
    data = {"image": f"/data/upload/3/0a1b2c3d-{image}"}
    return {"id": 1, "data": data, "annotations": [{"result": result} for result in results]}


TICKED = {"collar": [1, 2], "stripes": [2, 1]}
STUDIO = [
    *(task("10.png", ["collar", "stripes"]), task("11.png", ["stripes"])),
    *(task("12.png", []), task("13.png")),
]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", f"image_id,Has_Hat\n{A},1\n{B},-1\n{C},−1\n", {"Has Hat": [1, 2]}),
        (
            "a.csv",
            f"Path,Age,Edema,Mass\n{A},61,1.0,-1.0\n{B},1,0.0,1.0\n{C},34,-1.0,\n",
            {"Edema": [1, 1], "Mass": [1, 0]},
        ),
        (
            "a.csv",
            f"img_name,kind,coat,spots,patient_id,path\n10.png,Cat,Short,yes,p,{A}\n"
            f"11.png,Dog,none,no,p,{B}\n12.png,Cat,short,?,q,{C}\n13.png,Dog,,no,q,photos/13.png",
            {"coat: none": [1, 2], "coat: Short": [2, 1], "spots": [1, 2]},
        ),
        (
            "a.csv",
            f"image,kind\n{A},é+\n{B},e\u0301+.\n{C},é-\n",
            {"kind: é+": [2, 1], "kind: é-": [1, 2]},
        ),
        ("a.csv", "id,spots\n10,1\n11,0\n", {"spots": [1, 1]}),
        ("a.txt", "2\nHat Tie \n10.png -1  1\n11.png  1  1\n", {"Hat": [1, 1], "Tie": [2, 0]}),
        ("a.json", json.dumps(STUDIO), TICKED),
        (
            "a.json",
            json.dumps([*STUDIO, task("14.png", ["collar", "stripes"], ["collar"])]),
            {"collar": [2, 2], "stripes": [2, 1]},
        ),
        (
            "a.csv",
            'annotation_id,choice,id,image,lead_time\n1,"{""choices"": [""collar"", ""stripes""]}",'
            "1,/data/local-files/?d=photos%2F10.png,2.5\n2,stripes,2,/data/upload/1/11.png,1\n"
            "3,,3,/data/upload/1/12.png,4\n,,4,/data/upload/1/13.png,\n",
            TICKED,
        ),
    ],
)
def test_published_tables_name_their_own_concepts(tmp_path, name, text, expected):
    labels = of_every_split(tmp_path / name, text, None, classes=("cat", "dog"))
    assert labels.counts() == expected


def test_a_category_is_found_in_a_list_by_its_column_or_its_value_alone(tmp_path):
    text = f"image,beak,site\n{A},red,x1\n{B},long_and_thin,x1\n{C},red,x2"
    labels = of_every_split(tmp_path / "a.csv", text, ["Beak = red", "long and thin", "a tail"])
    assert labels.counts() == {"Beak = red": [2, 1], "long and thin": [1, 2]}


def test_cubs_files_with_what_is_not_visible_as_unknown(tmp_path):
    (tmp_path / "attributes.txt").write_text("1 has_bill::hooked\n2 has_wing::blue\n")
    (root := tmp_path / "CUB").mkdir()
    (root / "images.txt").write_text(f"1 {A}\n2 {B}\n")
    text = "1 1 0 1 2.5\n1 2 1 4 0 1.5\n2 1 1 3 2.0\n2 2 0 2 9.1\n"
    labels = of_every_split(root / "attributes/image_attribute_labels.txt", text, None)
    assert labels.by_name() == {
        "has bill: hooked": {B: True},
        "has wing: blue": {A: True, B: False},
    }
    with pytest.raises(InputError, match=r"number 3, which images\.txt lacks"):
        of_every_split(root / "more.txt", text + "3 1 0 1 2.5\n", None)


def test_a_table_of_a_larger_set_is_read_if_it_has_every_image(tmp_path):
    text = "image,label\n" + "".join(f"photos/{n}.png,{n % 2}\n" for n in range(100))
    assert of_every_split(tmp_path / "a.csv", text).counts() == {"label": [10, 10]}


def test_check_counts_the_labels_and_refuses_a_name_that_fits_two_images(tmp_path):
    layouts.class_folders(tmp_path / "pets", ("cat", "dog"), {"train": 2})
    files = sorted(str(f.relative_to(tmp_path)) for f in (tmp_path / "pets").rglob("*.*"))
    rows = (f"{file},{int(at == 0)},{30 + at}\n" for at, file in enumerate(files))
    (labels := tmp_path / "a.csv").write_text("file,collar,age\n" + "".join(rows))
    result = check(tmp_path / "pets", concept_labels=labels)
    assert (result.concepts, result.concept_labels) == (("collar",), {"collar": [1, 3]})
    assert "'age'" in result.warnings[-1]
    for name in ("cat", "dog"):
        (tmp_path / f"pets/train/{name}/twin.png").write_bytes((tmp_path / files[0]).read_bytes())
    labels.write_text("file,collar\ntwin.png,1\n")
    with pytest.raises(InputError, match=r"line 2: 'twin\.png' matches more than one"):
        check(tmp_path / "pets", concept_labels=labels)


def test_labels_alone_give_the_concepts_even_without_an_encoder(tmp_path):
    data, _ = synthetic.write(tmp_path)
    (labels := tmp_path / "a.csv").write_text("image,spots,fur\ntrain[0],1,0\ntest[1],0,0\n")
    problem = labelled_problem(data, labels, labels, DataOptions())
    assert problem.concepts.names == ("spots", "fur")
    assert problem.concepts.labels.counts() == {"spots": [1, 0], "fur": [0, 1]}
    assert problem.references.labels.counts() == {"spots": [1, 1], "fur": [0, 2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"image,concept\n{A},red beak\n{A},red beek", "line 3: 'red beek'.*mean 'red beak'"),
        (f"image,red beak,tail\n{A},1,1", "header: 'tail' is not one of the concepts"),
        (f"image,red beak\n{A},1\nx.png,0", "line 3: 'x.png' is not in the data.*'photos/0.png'"),
        (f"image,red beak\n{A},1\n{B},0.7", "line 3, column 'red beak': '0.7'"),
        (f"image,red beak\n{A},1\n{A},0", "both as showing 'red beak'"),
        (f"image,concept,seen\n{A},label,0\n{B},label,1", "no `present` column, but 'seen'"),
        ("image,red beak\n", "holds no answers"),
        (f"image,concept,present\n{A},red beak,\n", "holds no answers"),
        (f"image,red beak\n{A},1\n/data/{A},0", "line 3: .* both as showing 'red beak'"),
        (f"image,red beak\n/a/{A},1\n/a/{B},1\n/b/photos/12.png,0", "line 4: .* matches more"),
        (f"image\n{A}", "holds no answers"),
        ("thing,concept\n10,red beak", "no image column"),
        (f"{A},1\n{B},0", "no header"),
        (f"near,far,label\n{A},{B},1", "several columns of images"),
        (f"image,label,spots\n{A},1,yes\n{B},1,no\n{C},0,yse", "line 4, column 'spots': 'yse'"),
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
    (tmp_path / "a.csv").write_text("image,concept 1\nval[0],1\ntest[99],0\ntest[100],0\n")
    with pytest.raises(InputError, match=r"line 4: 'test\[100\]' is not in"):
        labelled_problem(data, concepts, tmp_path / "a.csv", DataOptions())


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
        ("a.csv", "3.png"),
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
