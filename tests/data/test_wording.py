import pytest

from ccr_ray.data.concepts import read_concepts
from ccr_ray.data.wording import wording_warnings
from tests.layouts import write


@pytest.mark.parametrize(
    "phrase",
    [
        *("No collar", "without a tail", "not orange", "a face with no hair", "non-metallic"),
        *("doesn’t shine", "a lack of undergrowth", "free of rust", "absent nuclei"),
    ],
)
def test_a_negated_phrase_is_named(phrase):
    (warning,) = wording_warnings(["a collar", phrase])
    assert "negation" in warning
    assert f"1 phrase, {phrase!r}." in warning


@pytest.mark.parametrize(
    "phrases",
    [
        ["长胡须"],
        ["尾", *(f"stripe {n}" for n in range(20))],
        ["пушистый хвост"],
        ["lange Schnurrhaare", "Schlappohren", "buschiger Schwanz"],
        ["orejas largas", "cola peluda"],
        ["une queue touffue"],
        ["żółty dziób"],
    ],
)
def test_another_language_is_named(phrases):
    (warning,) = wording_warnings(phrases)
    assert "only English" in warning
    assert repr(phrases[0]) in warning


@pytest.mark.parametrize(
    "phrase",
    [
        *("a nose", "a knot", "a notch", "a no-entry sign", "a no parking sign", "a forget-me-not"),
        *('a board that says "no dumping"', "a No. 2 pencil", "a missing tooth", "a café awning"),
        *("a β sheet", "10 µm grains", "large ears", "pleomorphic nuclei", "a 45° edge"),
    ],
)
def test_plain_english_draws_no_warning(phrase):
    assert wording_warnings([phrase]) == []


def test_a_list_is_warned_of_when_read_but_not_for_one_borrowed_name(tmp_path):
    text = "pico de gallo\nrice\nbeans\nlime\nmelted cheese\nno meat"
    (warning,) = read_concepts(write(tmp_path / "c.txt", text)).warnings
    assert "'no meat'" in warning
