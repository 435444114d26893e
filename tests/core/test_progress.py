import logging
from types import SimpleNamespace

from ccr_ray.core import progress as module


def test_a_log_shows_the_recent_rate_and_the_time_left(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    caplog.set_level(logging.INFO, "ccr_ray")
    with module.progress("Embedding", 1000, unit="images") as advance:
        for clock.now, amount in (40, 20), (45, 20), (110, 260):
            advance(amount)
    assert caplog.messages == [
        "Embedding: 20 of 1,000, 0.5 images/s, 0:32:40 left",
        "Embedding: 300 of 1,000, 4.0 images/s, 0:02:55 left",
    ]
