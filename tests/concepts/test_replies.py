import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.concepts.replies import phrases_in


@pytest.mark.parametrize(
    "reply",
    [
        "long ears\nsoft fur\nshort tail",
        "Long ears.\r\n\r\nSoft fur.\r\nShort tail.\r\nlong ears\r\n",
        "Sure! Here are some:\n\n1. Long ears\n2) Soft fur\n3. Short tail\n\nHope this helps!",
        "Certainly.\nlong ears\nsoft fur\nshort tail\nLet me know if you need more.",
        "### Features\n* **Long ears**: for hearing\n* Soft fur - it is warm\n* Short tail (white)",
        "1. **Head:**\n   - long ears, for hearing\n2. **Body:**\n   - soft fur\n   - short tail",
        '```json\n["long ears", "soft fur", "short tail"]\n```',
        'Here it is: {"head": ["long ears"], "body": ["soft fur", "short tail"]} Enjoy!',
        "```\nlong ears\nsoft fur\nshort tail\n```",
        "The main features are: long ears, soft fur, and short tail.",
        '<think>\n- a hare?\n- big feet\n</think>\n- "long ears"\n- "soft fur"\n- "short tail"',
    ],
)
def test_a_list_reads_the_same_however_it_is_dressed(reply):
    assert phrases_in(reply) == ["long ears", "soft fur", "short tail"]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I'm sorry, but as a text model, I cannot, alas, see images.",
        "A hare is a mammal that lives in open fields across much of Europe.",
        "Hares are known for their ears",
        "The hare, a wild creature, is a leporid, which also includes rabbits, and pikas.",
        "<think>long ears\nsoft fur",
        "1.\n2.\n---",
        "[" * 5000 + "]" * 5000,
    ],
    ids=lambda reply: reply[:20],
)
def test_talk_holds_no_phrases(reply):
    assert phrases_in(reply) == []


def test_words_that_only_begin_like_talk_are_phrases():
    assert phrases_in("ice\nI-beam\nnotebook\n4 legs") == ["ice", "i-beam", "notebook", "4 legs"]


@given(st.text())
def test_any_reply_gives_short_distinct_lines(reply):
    phrases = phrases_in(reply)
    assert len(set(phrases)) == len(phrases) <= 15
    assert all(phrase.splitlines() == [phrase.strip()] for phrase in phrases)
