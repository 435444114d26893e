"""Warnings about phrases that an encoder will misread: negated ones, and ones not in English."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from ccr_ray.core.errors import some
from ccr_ray.data.names import counted, words_of

# "No" within a name, as in "a no-entry sign" or "a sign that says 'no parking'", is something seen.
_QUOTATION = re.compile(r"""["“][^"”]*["”]|(?<!\w)['‘][^'’]*['’](?!\w)|.*\bsigns?$""")
_NEGATION = re.compile(
    r"(?<![\w-])(?:no(?![-.])|not|non|none|never|neither|nor|without|w/o|cannot|absent|absence|"
    r"lack(?:s|ing)?|(?:free|devoid) (?:of|from))\b|n['’]t\b"
)
# The articles, prepositions, colours and sizes of German, Dutch, French, Spanish, Portuguese and
# Italian that are not English words too.
_FOREIGN_WORD = re.compile(
    r"eine?[mnrs]?|der|das|und|mit|ohne|auf|een|het|une?|une?s|l[ae]s?|de[ls]?|du|et|avec|sur|"
    r"un[ao]s?|el|los|con|uma?|com|di|della|il|"
    r"(?:rot|blau|gelb|schwarz|weiss|braun|grau|lang|kurz|gross|klein|rund|spitz)e[mnrs]?|"
    r"rode|zwarte|witte|grote|(?:noir|blanc|blanche|bleu|jaune|vert|petit)e?s?|longues?|"
    r"(?:roj|blanc|amarill|larg|cort|vermelh|branc|pret|pequen)[ao]s?|grandes?|verdes?|azul|"
    r"(?:ross|bianc|giall|lung|piccol)h?[aeio]"
)
_LOANWORD = re.compile(r"(?:café|façade|décor|crème|crêpe|jalapeño|piñata|moiré|appliqué)s?")


def wording_warnings(phrases: Sequence[str]) -> list[str]:
    """A warning if some of `phrases` are negated, and one if some seem not to be English."""
    warnings = []
    if negated := [p for p in phrases if _NEGATION.search(_QUOTATION.sub("", p.lower()))]:
        warnings.append(
            "Encoders ignore negation, so they detect the opposite of "
            f"{counted(len(negated), 'phrase')}, {some(map(repr, negated))}. Say what is there "
            "instead, such as 'a bare neck' for 'no collar'."
        )
    # An English list has the odd "pico de gallo", so foreign words count only if they are common.
    worded = set(filter(_has_foreign_word, phrases))
    are_common = len(worded) * 5 >= len(phrases)
    if foreign := [p for p in phrases if _in_another_script(p) or (are_common and p in worded)]:
        warnings.append(
            f"Most encoders read only English, and these seem not to be: {some(map(repr, foreign))}"
            ". Translate them, unless the encoder is multilingual, as siglip2 is."
        )
    return warnings


def _in_another_script(phrase: str) -> bool:
    """Whether two or more of its letters are not Latin. One is a symbol, as in "a β sheet"."""
    others = [c for c in phrase if c.isalpha() and "LATIN" not in unicodedata.name(c, "")]
    return len(others) > 1 or (len(others) == 1 and not re.search("[A-Za-z]", phrase))


def _has_foreign_word(phrase: str) -> bool:
    return any(
        _FOREIGN_WORD.fullmatch(word)
        or not (word.isascii() or len(word) < 3 or _LOANWORD.fullmatch(word))
        for word in words_of(phrase)
    )
