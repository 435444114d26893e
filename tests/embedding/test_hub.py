"""Downloads from a stand-in for Hugging Face on loopback, through the real client."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.processes import output_of
from tests.tiny_transformers import write_tiny_model

COMMIT = "a" * 40
REFUSALS = {"gated": (401, {"X-Error-Code": "GatedRepo"}), "busy": (429, {})}


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")
        _, _, repo, action, *rest = [*parts, ""]
        folder = self.server.folder
        if repo in REFUSALS:
            return *REFUSALS[repo], b""
        if action == "tree":
            listed = [
                {"type": "file", "path": f.name, "size": 1, "oid": ""} for f in folder.iterdir()
            ]
            return 200, {}, json.dumps(listed).encode()
        if action != "resolve":
            names = [{"rfilename": file.name} for file in folder.iterdir()]
            return 200, {}, json.dumps({"id": repo, "sha": COMMIT, "siblings": names}).encode()
        self.server.asked.add(rest[1])
        body = (folder / rest[1]).read_bytes()
        return 200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}, body

    def do_GET(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *details):
        pass


@pytest.mark.slow
def test_sharded_weights_arrive_and_each_refusal_names_its_cause(tmp_path):
    write_tiny_model(tmp_path / "repo", "siglip", max_shard_size="100KB")
    assert len([*tmp_path.glob("repo/model-*.safetensors")]) > 1
    (tmp_path / "repo/model.fp16.safetensors").touch()
    (tmp_path / "repo/pytorch_model.bin").touch()
    program = """
        from ccr_ray.core.errors import InputError
        from ccr_ray.embedding.encoders.load import load_encoder

        for repo in "sharded", "gated", "busy":
            try:
                print(load_encoder(f"hf:someone/{repo}").dim)
            except InputError as error:
                print(error)
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder, hub.asked = tmp_path / "repo", set()
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        places = dict.fromkeys(("HF_HOME", "HF_HUB_CACHE"), str(tmp_path / "cache"))
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        try:
            lines = output_of(program, HF_ENDPOINT=endpoint, HF_HUB_OFFLINE="0", **places)
        finally:
            hub.shutdown()
    sharded, gated, busy = lines.splitlines()
    assert sharded == "48"
    assert not hub.asked & {"model.fp16.safetensors", "pytorch_model.bin"}
    assert "Accept its terms" in gated
    assert "Wait a few minutes" in busy
