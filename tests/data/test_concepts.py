import json

import numpy as np
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.class_names import match_class, readable_class_name, restates_class, restating
from ccr_ray.data.concepts import ConceptList, drop_class_names, read_concepts
from tests.layouts import write

NAMES = ("a red, curved beak", "NA", "5-7 rings", "a café")
TEXT = "\n".join(NAMES)
QUOTED = [f'"{name}"' for name in NAMES]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".txt", TEXT),
        (".txt", TEXT.replace("\n", " \r\n\r\n\t").encode("utf-16")),
        (".txt", TEXT.replace(" ", "\u00a0 ")),
        (".txt", "\ufeff# Birds\n" + TEXT.replace("é", "e\u0301\u200b")),
        (".md", "## Birds\n" + "".join(f"**Owl:**\n- {name}\n" for name in NAMES)),
        ("", "".join(f"{number}. {name}\n" for number, name in enumerate(NAMES, 9))),
        (".csv", "Birds\n\nclass; Concept \n" + "".join(f"x;{name}\n" for name in NAMES)),
        (".csv", "concept\n" + "\n".join(QUOTED)),
        (".csv", "concept\n" + TEXT),
        (".csv", "\n".join(QUOTED)),
        (".tsv", "id\tphrase\n" + "".join(f"1\t{name}\n" for name in NAMES)),
        (".txt", f"Here are the phrases:\n```text\nConcept\n{TEXT}\n```\n"),
        (".json", json.dumps(NAMES)),
        (".json", "```json\n// birds\n[" + ", // so far\n".join(QUOTED) + ",\n]\n```"),
        (".json", json.dumps({"owl": NAMES[:3], "tit": NAMES[3], "emu": []}).encode("utf-8-sig")),
        (".json", json.dumps({"version": 2, "concepts": [{"name": n, "id": 1} for n in NAMES]})),
        (".json", f'{{"crane": {json.dumps(NAMES[:2])}, "crane": {json.dumps(NAMES[2:])}}}'),
        (".jsonl", "\n".join(json.dumps({"concept": name}) for name in NAMES)),
    ],
)
def test_every_form_gives_the_same_phrases(tmp_path, suffix, content):
    concepts = read_concepts(write(tmp_path / f"concepts{suffix}", content))
    assert (concepts.names, concepts.warnings) == (NAMES, ())


def test_a_phrase_that_could_be_a_header_does_not_hide_those_above_it(tmp_path):
    assert read_concepts(write(tmp_path / "c.csv", "fur\ntext\nink")).names == (
        "fur",
        "text",
        "ink",
    )
    assert read_concepts(write(tmp_path / "c.csv", "Birds\n\nConcepts\nink")).names == ("ink",)


def test_what_looks_like_a_comment_within_a_json_string_stays(tmp_path):
    file = write(tmp_path / "c.json", '["a // b", "c,]", "d \\" // e",]')
    assert read_concepts(file).names == ("a // b", "c,]", 'd " // e')


def test_duplicates_are_dropped_and_reported(tmp_path):
    concepts = read_concepts(write(tmp_path / "c.txt", "a tail\nfur\nA  Tail\nfur\nfur"))
    assert concepts.names == ("a tail", "fur")
    assert concepts.warnings == ("Dropped 3 duplicate concepts from c.txt: 'A Tail', 'fur'.",)


BY_CLASS = {"cat": ["long whiskers", "soft fur"], "red fox": ["soft fur", "a bushy tail"]}


def by_class(heading, item, before="", after="", gap="\n"):
    lists = (
        heading.format(name, n=number)
        + "".join(item.format(phrase, n=n, name=name) + "\n" for n, phrase in enumerate(phrases, 1))
        for number, (name, phrases) in enumerate(BY_CLASS.items(), 1)
    )
    return before + gap.join(lists) + after


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".json", json.dumps(BY_CLASS)),
        (".json", json.dumps([{"class": c, "concepts": p} for c, p in BY_CLASS.items()])),
        (".txt", f"Sure! Here it is:\n```json\n{json.dumps(BY_CLASS)}\n```\nAnything else?"),
        (".csv", by_class("", "{name},{}", "Class,Concept\n")),
        (
            ".md",
            by_class(
                "", "| {name} | **{}** |", "Sure:\n\n| Class | Feature |\n|---|---|\n", "Bye", ""
            ),
        ),
        (".txt", by_class("{}:\n", "{}", gap="")),
        (".txt", by_class("# {}\n", "{}")),
        (".txt", by_class("{}\n", "- {}")),
        (".txt", by_class("**{}**\n", "{}", after="\nHope this helps")),
        (".txt", by_class("### {}\n", "{n}. {}", "Here are some:\n\n", "Ask for more any time!")),
        (".md", by_class("## {n}. {}\n", "* **{}**", "# Pets\nA list for you.\n", gap="\n---\n")),
        (".md", by_class("{n}. **{}**\n", "   - {}", after="\nWould you like more? 😊")),
        (".md", by_class("{n}. {}\n", "• “{}”", gap="")),
        (".md", by_class("**{}:**\n", "{n}) **{}**: easy to see, even from afar.")),
        (".md", by_class("{}\n```\n", "{}", "Two lists follow.\n", "```\nEnjoy", gap="```\n")),
        (".md", "".join(f"- **{name}**: {', '.join(p)}\n" for name, p in BY_CLASS.items())),
    ],
)
def test_a_list_by_class_gives_its_phrases_and_their_classes(tmp_path, suffix, content):
    concepts = read_concepts(write(tmp_path / f"c{suffix}", content))
    assert concepts.names == ("long whiskers", "soft fur", "a bushy tail")
    assert concepts.written_for == {
        "long whiskers": ("cat",),
        "soft fur": ("cat", "red fox"),
        "a bushy tail": ("red fox",),
    }


def test_prose_is_reported_and_a_line_added_to_a_list_is_kept(tmp_path):
    concepts = read_concepts(write(tmp_path / "c.txt", "1. fur\n2. paws\na tail\nAsk me for more."))
    assert concepts.names == ("fur", "paws", "a tail")
    assert "'Ask me for more.'" in concepts.warnings[0]


@pytest.mark.parametrize(
    "names",
    [
        ("It has fur.", "It has a tail.", "It is red."),
        ("colour: red", "snake_case_name", "2 * 3 * 4 grid", "#1 sign", "-5 degrees"),
    ],
)
def test_plain_phrases_that_resemble_markup_stay(tmp_path, names):
    assert read_concepts(write(tmp_path / "c.txt", "\n\n".join(names))) == ConceptList(names)


def test_dropping_class_names_keeps_the_classes_of_the_rest():
    concepts = ConceptList(("cats", "fur"), written_for={"cats": ("dog",), "fur": ("cat",)})
    assert drop_class_names(concepts, ["cat", "dog"]).written_for == {"fur": ("cat",)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Blue_Jays", "017.Blue_Jay"),
        ("BUSES", "bus"),
        ("017.blue jay", "017.Blue_Jay"),
        ("e", None),
    ],
)
def test_a_heading_finds_its_class(name, expected):
    assert match_class(name, CLASSES) == expected


def test_vectors_stay_with_their_names(tmp_path):
    vectors = np.array([[3, 4], [0, 2], [9, 9], [-5, 0]], np.float16)
    names = ["fur", "a dog", "Fur", "tail"]
    np.savez(tmp_path / "c.npz", embeddings=vectors, names=names, encoder="lite")
    concepts = drop_class_names(read_concepts(tmp_path / "c.npz"), ["dog"])
    assert (concepts.names, concepts.encoder) == (("fur", "tail"), "lite")
    assert concepts.vectors.dtype == np.float32
    np.testing.assert_allclose(concepts.vectors, [[0.6, 0.8], [-1, 0]], rtol=1e-6)
    assert "'a dog'" in concepts.warnings[1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.ones((2, 3))}, "no `names`"),
        ({"embeddings": np.ones((2, 3)), "names": ["a"]}, "1 names, but embeddings"),
        ({"embeddings": np.ones((2, 3)), "names": ["a", " "]}, "row 1 is empty"),
        ({"embeddings": np.eye(2, 1), "names": ["a", "b"]}, "row 1 .* all zeros"),
    ],
)
def test_bad_vectors_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "c.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_concepts(tmp_path / "c.npz")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.txt", "\n \n# nothing\n", "holds no concepts"),
        ("c.txt", "fur\n\n" + "x" * 2001, "line 3: the phrase has 2,001 characters"),
        ("c.txt", "x" * 17 * 2**20, "the limit is 16 MB"),
        ("c.csv", "a,b\nfur,tail\n", "no concept column"),
        ("c.json", '["fur",\n"tail" "paw"]', "line 2, column 8"),
        ("c.json", '{"cat": ["fur", 3]}', r"at \['cat'\]\[1\]: expected phrases"),
        ("c.json", "[" * 100_000, "nests too deeply"),
        ("c.csv", "class\nowl\n", "no concept column"),
        ("c.pt", "", "without their phrases"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_list_is_refused_with_the_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_concepts(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a/apartment_building/outdoor", "apartment building outdoor"),
        ("/b/beach", "beach"),
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("crane (n02012849)", "crane"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("T-shirt/top", "T-shirt top"),
        ("a/c unit", "a c unit"),
        ("1.5 litre", "1.5 litre"),
        ("007", "007"),
    ],
)
def test_class_names_as_words(name, words):
    assert readable_class_name(name) == words


CLASSES = ["dog", "bus", "butterfly", "car", "017.Blue_Jay", "church/outdoor", "glasses", "猫"]


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        *[("Dogs", "dog"), ("a photo of a dog.", "dog"), ("buses", "bus"), ("猫", "猫")],
        *[("the butterflies", "butterfly"), ("a bluejay", "017.Blue_Jay")],
        *[("a church", "church/outdoor"), ("Glasses", "glasses")],
        *[
            (phrase, None)
            for phrase in ("a dog collar", "hot dog", "cares", "blue", "outdoor", "?")
        ],
    ],
)
def test_what_only_restates_a_class(phrase, expected):
    assert restates_class(phrase, CLASSES) == expected


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [
        ("cardboard", ["cardboard texture", "torn card board"], ["a card", "cardboard box"]),
        ("traffic", ["heavy traffic", "traffic on a road"], ["a traffic light"]),
        ("scratches", ["scratch marks", "scratched metal", "a scratch"], ["a scrape"]),
        ("rolled-in_scale", ["dark rolled in scales"], ["fish scales", "rolled steel"]),
        ("crazing", ["a crazed glaze"], ["crazy paving"]),
        ("pit", ["pitted surface", "pitting"], ["a pitcher", "spit"]),
        ("car", ["parked cars"], ["a car's wheel", "a carpet", "caring hands", "a scar"]),
        ("017.Blue_Jay", ["a perched bluejay"], ["a bluejay's crest", "blue wings", "017"]),
        ("c/church/outdoor", ["a stone church"], ["church tower", "outdoor seats"]),
        ("tench, Tinca tinca", ["a large tench", "tinca tinca"], ["a trench"]),
        ("wolf", ["a pack of wolves"], ["wool"]),
        ("A", ["a"], ["a straight line"]),
        ("猫", ["黑猫"], ["猫的胡须", "胡须"]),
    ],
)
def test_phrases_that_describe_their_class(name, same, other):
    assert restating([*other, *same], [name, "zebra"]) == {name: same}


def test_a_phrase_restates_every_class_that_it_names():
    found = restating(["a church by a lake"], ["church/indoor", "church/outdoor", "lake", "sea"])
    assert list(found) == ["church/indoor", "church/outdoor", "lake"]


def test_dropping_every_concept_is_an_error():
    with pytest.raises(InputError, match="leaves none"):
        drop_class_names(ConceptList(("dogs",)), CLASSES)


def test_too_many_concepts_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ccr_ray.data.concepts.MAX_CONCEPTS", 2)
    assert len(read_concepts(write(tmp_path / "c.txt", "fur\nFur\npaws")).names) == 2
    with pytest.raises(InputError, match=r"c\.txt has more than 2 concepts"):
        read_concepts(write(tmp_path / "c.txt", "fur\npaws\na tail"))


def test_the_papers_lists_are_read_whole(test_data):
    sizes = {"cifar10": 128, "cifar100": 824, "cub": 208, "places365": 2207, "imagenet": 4523}
    for name, size in sizes.items():
        concepts = read_concepts(test_data / "concepts" / f"{name}.txt")
        assert len(concepts.names) == size
        negated = name in ("cifar100", "places365", "imagenet")  # "no legs"
        assert ["negation" in warning for warning in concepts.warnings] == [True] * negated
