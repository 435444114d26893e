"""A review's server inside the test's process, asked as the page asks it."""

import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

import ccr_ray
from ccr_ray.webapp import server


class Client:
    def __init__(self, address):
        self.address, parts = address, urlsplit(address)
        self.root, self.token = f"http://{parts.netloc}", parts.query
        self.http = requests.Session()
        self.http.trust_env = False  # No proxy.

    def get(self, path, query="", **more):
        return self.http.get(f"{self.root}/{path}?{self.token}&{query}", **more)

    def post(self, name, **more):
        return self.http.post(f"{self.root}/api/{name}?{self.token}", **more)

    def call(self, name, **body):
        response = self.post(name, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def act(self, do, position=-1, boxes=(), **action):
        return self.call("act", action={"do": do, **action}, position=position, boxes=boxes)

    def refusal(self, do, position=-1, **action):
        response = self.post("act", json={"action": {"do": do, **action}, "position": position})
        assert response.status_code == 400, response.text
        return response.json()["error"]

    def settled(self):
        deadline = time.monotonic() + 300
        while (state := self.call("state"))["job"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return state


@contextmanager
def serving(model, data, out, **more):
    """Yields a `Client`. Only stopping differs from the command, which Ctrl-C ends."""
    servers, outcome, ready, make_server = [], [], threading.Event(), server.make_server

    def remembered(*arguments, **options):
        servers.append(make_server(*arguments, **options))
        return servers[-1]

    def on_ready(address):
        outcome.append(Client(address))
        ready.set()

    def run():
        try:
            ccr_ray.review(model, data=data, out=out, on_ready=on_ready, **more)
        except BaseException as error:
            outcome.append(error)
            ready.set()

    thread = threading.Thread(target=run, daemon=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "make_server", remembered)
        thread.start()
        ready.wait()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    try:
        yield outcome[0]
        outcome[0].settled()
    finally:
        servers[0].shutdown()
        thread.join()
