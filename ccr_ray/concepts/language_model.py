"""Asks an OpenAI-compatible server for phrases. Only class names are sent."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ccr_ray.concepts.replies import answer_in_cut, phrases_in
from ccr_ray.core.errors import CCRError, InputError, some
from ccr_ray.core.home import ccr_home
from ccr_ray.core.progress import progress
from ccr_ray.data.class_names import readable_class_name
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    import openai

log = logging.getLogger(__name__)

_QUESTIONS = (
    'List eight visible features by which a person recognizes "{}" in a photograph.',
    'List five things that are often seen around "{}" in a photograph.',
    'List three broader categories that "{}" belongs to.',
)
_FORMAT = " Write one short phrase of one to four words on each line, and nothing else."
_CONCURRENCY = 4
_FAILURES_IN_A_ROW = 6  # After this many, the server is assumed to be down.


@dataclass(frozen=True)
class LanguageModel:
    url: str = field(repr=False)  # It may hold credentials.
    name: str
    timeout: float = 120.0  # seconds for one reply
    retries: int = 5  # of one request, after a rate limit, a timeout or a server error
    max_tokens: int = 256

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"--llm {redact(self.url)!r} must be a URL such as http://localhost:11434/v1."
            )
        if not self.timeout > 0:
            raise InputError(f"--llm-timeout must be above 0, not {self.timeout}.")


class _Unanswered(Exception):
    """One question failed. The others may still succeed."""


def ask_for_phrases(model: LanguageModel, classes: Sequence[str]) -> list[str]:
    """Each class's features, surroundings and parent categories, without repeats."""
    names = [name for name in map(readable_class_name, classes) if any(map(str.isalpha, name))]
    if not names:
        raise InputError(
            f"The classes are called {some(classes)}, which tells a language model nothing. "
            "Name them in words, or leave out --llm."
        )
    questions = [(name, text.format(name) + _FORMAT) for name in names for text in _QUESTIONS]
    phrases: list[str] = []
    missed: dict[str, str] = {}  # class -> what went wrong
    failures = 0
    pool = ThreadPoolExecutor(_CONCURRENCY)
    with _client(model) as client, progress("Asking the language model", len(questions)) as advance:
        try:
            answers = [pool.submit(_answer, client, model, prompt) for _, prompt in questions]
            for (name, _), answer in zip(questions, answers, strict=True):
                try:
                    phrases += answer.result()
                    failures = 0
                except _Unanswered as error:
                    missed[name], failures = str(error), failures + 1
                    if failures == _FAILURES_IN_A_ROW:
                        raise CCRError(
                            f"{redact(model.url)} failed {failures} questions in a row: {error}. "
                            "The replies so far are cached. Run the same command to continue."
                        ) from None
                advance(1)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    cause = next(iter(missed.values()), "no reply held a list of short phrases")
    if not phrases:
        raise CCRError(f"{model.name} at {redact(model.url)} gave no phrases: {cause}.")
    if missed:
        log.warning(
            "Some questions about %s went unanswered (%s). The same command asks them again.",
            some(missed),
            cause,
        )
    return list(dict.fromkeys(phrases))


def _client(model: LanguageModel) -> openai.OpenAI:
    import openai

    return openai.OpenAI(
        base_url=model.url,
        api_key=_key() or "none",  # Local servers need no key, but the client does.
        timeout=model.timeout,
        max_retries=model.retries,
        # The key is for this URL alone, and a proxy could read it from plain HTTP.
        http_client=openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=urlsplit(model.url).scheme == "https"
        ),
    )


def _answer(client: openai.OpenAI, model: LanguageModel, prompt: str) -> list[str]:
    """The phrases of one reply. A reply without any is not cached, and so is asked for again."""
    request = ascii((model.url.rstrip("/"), model.name, prompt))
    cached = Location.of(ccr_home() / "answers") / hashlib.sha256(request.encode()).hexdigest()
    if cached.is_file():
        return phrases_in(cached.read_bytes().decode(errors="replace"))
    reply = _reply(client, model, prompt)
    if phrases := phrases_in(reply):
        cached.write_bytes(reply.encode(errors="replace"))
    return phrases


def _reply(client: openai.OpenAI, model: LanguageModel, prompt: str) -> str:
    import openai

    def complete(**limits: Any) -> tuple[str, bool]:
        """The answer, and whether a token limit cut it off before any phrase."""
        choice = client.chat.completions.create(
            model=model.name, messages=[{"role": "user", "content": prompt}], **limits
        ).choices[0]
        text, cut = _without_key(choice.message.content or ""), choice.finish_reason == "length"
        text = answer_in_cut(text) if cut else text
        return text, cut and not phrases_in(text)

    url = redact(model.url)
    try:
        # Reasoning models refuse these limits, or spend all the tokens on thinking.
        with contextlib.suppress(openai.BadRequestError):
            text, cut = complete(temperature=0, max_tokens=model.max_tokens)
            if not cut:
                return text
        text, cut = complete()
        if cut:
            raise _Unanswered("the server's token limit cut the reply short; raise that limit")
        return text
    except openai.APITimeoutError:
        raise _Unanswered(f"no reply in {model.timeout:g} s; raise --llm-timeout") from None
    except openai.APIConnectionError:
        raise CCRError(f"Cannot reach {url}. Check --llm, and that the server is up.") from None
    except openai.APIStatusError as error:
        status = error.status_code
        said = f"HTTP {status}, {' '.join(_without_key(error.response.text).split())[:200]!r}"
        if status in (401, 403):
            raise InputError(f"{url} refused access ({said}). Check OPENAI_API_KEY.") from None
        if status < 400 or status in (404, 405):
            raise InputError(
                f"{url} does not serve {model.name!r} ({said}). Check --llm-model, and that "
                "--llm is the API's own address, which usually ends in /v1."
            ) from None
        raise _Unanswered(said) from None
    except (AttributeError, IndexError, TypeError, ValueError):  # The client validates nothing.
        raise _Unanswered("the reply was not a chat completion") from None


def _key() -> str:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY has an invalid character. Set it again.")
    return key


def _without_key(text: str) -> str:
    """Hide the key, which servers quote in errors. A short key is only a placeholder."""
    return text.replace(key, "***") if len(key := _key()) >= 8 else text
