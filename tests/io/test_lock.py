import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.io.lock import claimed_folder, sweep_lock
from ccr_ray.io.remote_file import S3Object


def test_an_output_folder_is_one_commands_at_a_time(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with claimed_folder(tmp_path / "out") as folder:
        for name in ("out", "link"):
            with (
                pytest.raises(InputError, match="Another command"),
                claimed_folder(tmp_path / name),
            ):
                pass
        with pytest.raises(InputError, match="Another driver"), sweep_lock(folder):
            pass
    with pytest.raises(ZeroDivisionError), claimed_folder(folder):
        raise ZeroDivisionError
    with claimed_folder(folder) as again:
        assert again == folder


class OneObject(BaseHTTPRequestHandler):
    """An S3 server that matches an ETag in one spelling only."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.answer(200, self.server.content)
        self.server.content = self.server.rival or self.server.content

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["If-Match"] != self.server.spelling.format(self.tag()):
            return self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        self.server.content = content
        return self.answer(200, b"")

    def tag(self):
        return hashlib.md5(self.server.content).hexdigest()

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("ETag", f'"{self.tag()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


@pytest.mark.parametrize("rival", [None, b"rival"])
@pytest.mark.parametrize("spelling", ['"{}"', "{}"])
def test_a_conditional_write_holds_however_the_server_spells_its_tags(spelling, rival):
    with ThreadingHTTPServer(("127.0.0.1", 0), OneObject) as server:
        server.content, server.spelling, server.rival = b"old", spelling, rival
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        query = f"scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        try:
            S3Object("bucket", ".lock", "us-east-1", "me:secret", query).put_if(b"old", b"new")
        finally:
            server.shutdown()
    assert server.content == (rival or b"new")
