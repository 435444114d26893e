"""Free ports, and patience with the servers that listen on them."""

import contextlib
import itertools
import os
import socket
import time

import requests

_PATIENCE = 600
# Below the ports that the kernel hands out, even with the 10,000 that SeaweedFS adds for gRPC.
_PORTS = itertools.count(20_000 + os.getpid() % 20 * 100)

http = requests.Session()
http.trust_env = False  # No proxy: everything is on loopback.


def free_port():
    while True:
        port = next(_PORTS)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, what, *, unless=lambda: None, every=0.5):
    """The first true value of `condition`. `unless` raises when there is no point in waiting."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition()):
        unless()
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(every)
    return value


def answers(url, **options):
    try:
        return http.get(url, timeout=30, **options).ok
    except requests.RequestException:
        return False
