import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.paper_concepts import SHA256, paper_concepts


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder and its URL on a loopback server, with an empty CCR_HOME beside it."""
    monkeypatch.setenv("CCR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "*")
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_list_is_downloaded_once_and_checked_each_time(served, tmp_path, monkeypatch):
    folder, url = served
    monkeypatch.setitem(SHA256, "cub", hashlib.sha256(b"a beak\n").hexdigest())
    (folder / "cub.txt").write_bytes(b"a beak\n")
    file = paper_concepts("cub", source=url)
    assert (file.local, file.read_bytes()) == (tmp_path / "home/concepts/cub.txt", b"a beak\n")

    (folder / "cub.txt").unlink()
    assert paper_concepts("cub", source=url) == file
    file.write_text("edited")
    with pytest.raises(InputError, match="checksum differs"):
        paper_concepts("cub", source=url)
    assert file.read_bytes() == b"edited"


@pytest.mark.parametrize(("answer", "message"), [(None, "Cannot download"), ("<html>", "checksum")])
def test_a_failed_download_says_where_to_get_it_and_put_it(served, tmp_path, answer, message):
    folder, url = served
    if answer:
        (folder / "cub.txt").write_text(answer)
    with pytest.raises(InputError, match=f"{message}.*{url}/cub.txt.*home/concepts/cub.txt"):
        paper_concepts("cub", source=url)
    assert not (tmp_path / "home").exists()


def test_a_misspelt_name(served):
    with pytest.raises(InputError, match="Did you mean 'places365'"):
        paper_concepts("places", source=served[1])


@pytest.mark.parametrize("name", SHA256)
def test_the_checksums_are_those_of_the_real_lists(served, test_data, name):
    real = shutil.copy(test_data / "concepts" / f"{name}.txt", served[0])
    with open(real, "rb") as file:
        assert paper_concepts(name, source=served[1]).read_bytes() == file.read()
