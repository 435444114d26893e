import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccr_ray.concepts.list_file import list_content
from ccr_ray.data.concepts import clean_phrase, read_concepts
from ccr_ray.inputs.references import phrases_by_class
from ccr_ray.io.storage import Location

PIECES = [
    *(
        "1. ",
        "2) ",
        "- ",
        "* ",
        "# ",
        "#",
        "> ",
        "**",
        "_",
        "`",
        "```",
        "---",
        "|",
        "|---|",
        "[",
        "{",
    ),
    *(
        ":",
        ": ",
        "：",
        ", ",
        ".",
        "!",
        "。",
        '"',
        "'",
        "“",
        "”",
        "\\",
        "\n",
        "\r",
        "\t",
        " ",
        "\xa0",
    ),
    *("glass", "Glass", "a red rim", "007", "7", "é", "e\u0301", "猫", "\ufeff", "\x1a", "\udce9"),
    *("Sure, ", "here is ", "note:", "concepts", "if you", "these are."),
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join) | st.text(min_size=1)
# A phrase has been through the reader or an encoder's vocabulary before it is written.
PHRASES = st.lists(
    TEXTS.map(clean_phrase).filter(bool), min_size=1, max_size=8, unique_by=str.lower
)


@st.composite
def lists(draw):
    phrases = st.lists(st.sampled_from(draw(PHRASES)), min_size=1, max_size=4, unique=True)
    return draw(st.dictionaries(TEXTS, phrases, min_size=1, max_size=4))


def written_and_read(folder, by_class):
    (file := Location.of(folder / "concepts.txt")).write_text(list_content(by_class))
    return read_concepts(file)


@settings(max_examples=100)
@given(lists())
@example({"1. glass": ["a rim"], "2. glass": ["a stem"], "glass": ["a shard"]})
@example({"Cat": ["fur"], "cat": ["paws"], "cats": ["tails"], "3": ["4"], "a: b": ["c: d, e"]})
@example({"cat": ["colour: red, white", "size: big, small"]})
def test_whatever_is_written_reads_back(tmp_path_factory, by_class):
    listed = written_and_read(tmp_path_factory.getbasetemp(), by_class)
    assert listed.names == tuple(dict.fromkeys(p for own in by_class.values() for p in own))
    read = phrases_by_class(listed, list(by_class))
    assert {n: set(own) for n, own in read.items()} == {n: set(o) for n, o in by_class.items()}


@pytest.mark.parametrize("empty", ["dog", "2. dog"])
def test_a_class_without_phrases_takes_none_from_another(tmp_path, empty):
    listed = written_and_read(tmp_path, {empty: [], "cat": ["fur"], "fox": []})
    assert listed.written_for == {"fur": ("cat",)}


def test_ordinary_names_need_no_quotes(tmp_path):
    written_and_read(tmp_path, {"rolled-in_scale": ["a dark, flaky patch"], "a/abbey": ["arch"]})
    text = (tmp_path / "concepts.txt").read_text()
    assert text.endswith("\nrolled-in_scale:\na dark, flaky patch\n\na/abbey:\narch\n")
