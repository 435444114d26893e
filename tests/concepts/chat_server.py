"""A loopback server that speaks OpenAI's chat protocol, and misbehaves as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    headers: dict
    body: dict
    attempt: int  # how often this prompt came before

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Server:
    url: str
    requests: list = field(default_factory=list)


def completion(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return 200, {}, {"id": "1", "object": "chat.completion", "choices": [choice]}


def failure(status, message="no", **headers):
    return status, {"retry-after-ms": "1"} | headers, {"error": {"message": message}}


@contextmanager
def chat_server(respond):
    """`respond` takes a Request, and gives a status, headers, and JSON or a page of HTML."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            attempt = sum(old.body["messages"] == body["messages"] for old in server.requests)
            request = Request({k.lower(): v for k, v in self.headers.items()}, body, attempt)
            server.requests.append(request)
            status, headers, content = respond(request)
            page = isinstance(content, str)
            with suppress(ConnectionError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Content-Type", "text/html" if page else "application/json")
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write((content if page else json.dumps(content)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        server = Server(f"http://127.0.0.1:{http.server_port}/v1")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            http.shutdown()
