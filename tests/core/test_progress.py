import logging
from types import SimpleNamespace

import pytest

from ccr_ray.core import progress as module


def test_a_log_shows_the_rate_and_the_time_left_without_the_start_up(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    caplog.set_level(logging.INFO, "ccr_ray")
    with module.progress("Embedding", 1000, unit="images") as advance:
        for clock.now, amount in (40, 20), (45, 20), (110, 260):
            advance(amount)
    assert caplog.messages == [
        "Embedding: 20 of 1,000",
        "Embedding: 300 of 1,000, 4.0 images/s, 0:02:55 left",
    ]


def test_two_slow_workers_that_report_together_show_the_sum_of_their_rates(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    caplog.set_level(logging.INFO, "ccr_ray")
    with module.progress("Embedding", 60_000, unit="images") as advance:
        for clock.now in (128 * block + lag for block in range(1, 60) for lag in (0, 1)):
            advance(256)
    rates = [float(message.split(", ")[1].split()[0]) for message in caplog.messages[1:]]
    assert rates == pytest.approx([2 * 256 / 128] * 58, rel=0.01)
