import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from ccr_ray.concepts.language_model import LanguageModel, ask_for_phrases
from ccr_ray.core.errors import CCRError, InputError
from tests.concepts.chat_server import chat_server, completion, failure

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def by_class(request):
    return completion("- long ears\n- hay" if "brown hare" in request.prompt else "- a shell")


def ask(server, classes=("001.brown_hare", "snail"), name="m", **settings):
    return ask_for_phrases(LanguageModel(server.url, name, **settings), classes)


def test_each_class_gets_three_questions_and_the_answers_are_cached():
    with chat_server(by_class) as server:
        assert ask(server) == ["long ears", "hay", "a shell"]
        assert len({request.prompt for request in server.requests}) == 6
        assert {r.headers["authorization"] for r in server.requests} == {f"Bearer {KEY}"}
        assert ask(server) == ["long ears", "hay", "a shell"]
        assert len(server.requests) == 6
        ask(server, name="another")
        assert len(server.requests) == 12


def test_a_server_without_keys_needs_none(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with chat_server(by_class) as server:
        assert ask(server, ["snail"]) == ["a shell"]


@pytest.mark.parametrize("status", [429, 503])
def test_rate_limits_and_server_errors_are_waited_out(status):
    with chat_server(lambda r: failure(status) if r.attempt < 2 else by_class(r)) as server:
        assert ask(server) == ["long ears", "hay", "a shell"]


def test_a_timeout_is_tried_again():
    done = threading.Event()

    def respond(request):
        if request.attempt == 0 and "features" in request.prompt:
            done.wait(60)
            return completion("too late")
        return completion("a shell" if "features" in request.prompt else "a leaf")

    with chat_server(respond) as server:
        try:
            assert ask(server, ["snail"], timeout=0.5) == ["a shell", "a leaf"]
        finally:
            done.set()


@pytest.mark.parametrize(
    "fault", [failure(500), (200, {}, "<html>Sign in</html>"), (200, {}, {"choices": []})]
)
def test_an_unanswered_question_is_reported_and_asked_again_next_time(fault, caplog):
    def respond(request):
        return fault if "snail" in request.prompt and request.attempt == 0 else by_class(request)

    with chat_server(respond) as server:
        assert ask(server, retries=0) == ["long ears", "hay"]
        assert "about snail went unanswered" in caplog.text
        assert ask(server, retries=0) == ["long ears", "hay", "a shell"]
        assert len(server.requests) == 9


def test_a_server_that_keeps_failing_is_given_up():
    with chat_server(lambda _: failure(500, "overloaded")) as server:
        with pytest.raises(CCRError, match=r"in a row: HTTP 500.*overloaded"):
            ask(server, [f"class {n}" for n in range(300)], retries=0)
        assert len(server.requests) < 450


def test_replies_without_phrases_are_an_error():
    refusal = completion("I'm sorry, but I cannot see photographs.")
    with chat_server(lambda _: refusal) as server, pytest.raises(CCRError, match="no phrases"):
        ask(server)


THOUGHTS = [
    completion(text, "length")
    for text in (
        "<think>A snail\nhas",
        "Okay, the user wants features.\n- maybe slime\n- or horns\nBut",
        "Thinking Process:\n\n1. **Analyze the request**\n2. Brainstorm\n3.",
        "1. **Analyze the request:**\n   * Subject: snail\n2.",
        "slime\nhorns\n</think>\n\na sh",
    )
]


@pytest.mark.parametrize("thoughts", THOUGHTS)
def test_thoughts_that_the_server_cuts_off_are_no_phrases(thoughts, ccr_home):
    with chat_server(lambda _: thoughts) as server, pytest.raises(CCRError, match="token limit"):
        ask(server, ["snail"])
    assert not list(ccr_home.glob("answers/*"))


@pytest.mark.parametrize("limited", [failure(400), *THOUGHTS])
def test_a_reasoning_model_is_asked_without_limits(limited):
    with chat_server(lambda r: limited if "max_tokens" in r.body else by_class(r)) as server:
        assert ask(server, ["snail"]) == ["a shell"]


@pytest.mark.parametrize(
    "text",
    ["a shell\na slimy tr", "1. A shell\n\nHere are more:\n2. A sl", "Hm.</think>a shell\na"],
)
def test_the_line_that_the_token_limit_cut_is_left_out(text):
    with chat_server(lambda _: completion(text, "length")) as server:
        assert ask(server, ["snail"]) == ["a shell"]


def test_a_quoted_key_reaches_no_message_log_or_cache(caplog, ccr_home):
    caplog.set_level(logging.DEBUG, "ccr_ray")
    with (
        chat_server(lambda _: failure(401, f"Incorrect API key: {KEY}")) as server,
        pytest.raises(InputError, match="Check OPENAI_API_KEY") as refused,
    ):
        ask(server)
    with chat_server(lambda _: completion(f"- a shell\n- {KEY}")) as server:
        assert ask(server, ["snail"]) == ["a shell"]
    cached = [file.read_text() for file in ccr_home.rglob("*") if file.is_file()]
    assert len(cached) == 3
    assert KEY not in "".join([str(refused.value), caplog.text, *cached])


def test_neither_a_redirect_nor_a_proxy_nor_the_environment_diverts_the_key(monkeypatch):
    with chat_server(by_class) as other:
        for name in ("OPENAI_BASE_URL", "http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        moved = failure(307, Location=f"{other.url}/chat/completions")
        with chat_server(lambda _: moved) as server, pytest.raises(InputError, match="HTTP 307"):
            ask(server)
    assert server.requests
    assert not other.requests


def test_an_unknown_model_and_an_absent_server_are_named():
    with (
        chat_server(lambda _: failure(404)) as server,
        pytest.raises(InputError, match="does not serve 'm'"),
    ):
        ask(server)
    with pytest.raises(CCRError, match="Cannot reach"):
        ask(server, retries=0)


def test_numbered_classes_are_not_sent():
    with chat_server(by_class) as server, pytest.raises(InputError, match="in words"):
        ask(server, ["0", "1"])
    assert not server.requests


@pytest.mark.parametrize("url", ["", "localhost:11434", "http://", "http://host:port/v1"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="must be a URL"):
        LanguageModel(url, "m")


@pytest.mark.slow
def test_a_real_server_with_a_small_model(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", name]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    model = LanguageModel(f"http://127.0.0.1:{port}/v1", name, max_tokens=40)
    output = tmp_path / "server.log"
    with (
        output.open("w") as log,
        subprocess.Popen(
            command,
            stdout=log,
            stderr=log,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            process_group=0,
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 300
            while not _is_up(port):
                assert server.poll() is None, output.read_text()
                assert time.monotonic() < deadline, output.read_text()
                time.sleep(0.5)
            phrases = ask_for_phrases(model, ["forest"])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # The model runs in a child of the server.
    # Asked rightly, even this model lists things about a forest. Nothing else may pass for one.
    assert len(phrases) >= 2
    assert all(re.fullmatch(r"[a-z ]*(forest|tree)[a-z ]*", phrase) for phrase in phrases), phrases
    assert any(re.search("tree|leaves|branches", phrase) for phrase in phrases), phrases


def _is_up(port):
    try:
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
    except OSError:
        return False
    return True
