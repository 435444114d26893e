import csv
import itertools

import pytest

from ccr_ray.data.class_names import several_labels_warnings
from ccr_ray.data.detect import read_manifest
from tests.layouts import encoded, make_image, write

TAGS = ["rust", "scab", "leaf_spot"]
PAIRS = list(itertools.combinations(TAGS, 2))


@pytest.mark.parametrize("alone", [TAGS, []])
def test_any_separator(alone):
    for between in [*" ,;|/+&:\t\n、-_", ", ", " and ", " - ", "||"]:
        warnings = several_labels_warnings([*alone, *map(between.join, PAIRS)])
        assert ["several labels" in warning for warning in warnings] == [True], between


@pytest.mark.parametrize(
    "classes",
    [
        ["['rust']", "['scab']", "['rust', 'scab']"],
        ["[1, 2]", "[1]", "[3]"],
        ["rust|scab", "rot|mould", "healthy"],
        ["0", "5", "16", "0 5", "16 0"],
        ["clear primary", "clear primary water", "farm clear primary", "farm water", "cloudy"],
        [*(f"kind {n}" for n in range(100)), "kind 1; kind 2"],
    ],
)
def test_lists_numbers_and_one_stray_cell(classes):
    assert several_labels_warnings(classes)


@pytest.mark.parametrize(
    "classes",
    [
        ["red circle", "red square", "blue circle", "blue square"],
        ["apple", "rotten apple", "pear", "rotten pear"],
        ["church/indoor", "church/outdoor", "market/indoor", "market/outdoor"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "T-shirt/top", "shirt"],
        ["pickup", "truck", "pickup truck", "bus", "van", "car"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["-1", "1", "5", "1.5"],
    ],
)
def test_names_of_several_words_are_classes(classes):
    assert several_labels_warnings(classes) == []


def test_a_table_warns_and_keeps_the_labels_as_written(tmp_path):
    cells = ["rust", "scab", "rust,scab"]
    for n in range(3):
        write(tmp_path / f"{n}.png", encoded(make_image(0, n)))
    with (tmp_path / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "labels"), *enumerate(cells)])
    manifest = read_manifest(tmp_path)
    assert manifest.classes == tuple(sorted(cells))
    assert "several labels: 'rust,scab'" in manifest.warnings[0]
