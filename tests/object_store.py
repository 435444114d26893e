"""A folder served over loopback as a read-only S3 bucket, which can be made to fail."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        store, url = self.server, urlsplit(self.path)
        key = unquote(url.path).removeprefix("/bucket").strip("/")
        if (self.command == "HEAD" or not key) and store.fails_to_look():
            return self._answer(400)
        if store.refuses(self.command, key):
            code = "InvalidObjectState" if key in store.archived else "AccessDenied"
            return self._answer(403, f"<Error><Code>{code}</Code></Error>".encode())
        if not key:
            return self._answer(200, self._listing(parse_qs(url.query)))
        if not (store.folder / key).is_file():
            return self._answer(404)
        content = (store.folder / key).read_bytes()
        if self.command == "HEAD":
            return self._answer(200, content)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if store.fails(key, first):
            return self._answer(400)  # as for an expired token, which Arrow does not retry
        return self._answer(206, content[first : last + 1])

    do_HEAD = do_GET

    def do_POST(self):
        self._answer(400)

    def _listing(self, query):
        prefix, files, folders = query.get("prefix", [""])[0], [], set()
        for file in sorted(self.server.folder.rglob("*")):
            key = str(file.relative_to(self.server.folder))
            if file.is_file() and key.startswith(prefix):
                first, below, _ = key.removeprefix(prefix).partition("/")
                if below and "delimiter" in query:
                    folders.add(f"<Prefix>{escape(prefix + first)}/</Prefix>")
                else:
                    files.append(f"<Key>{escape(key)}</Key><Size>{file.stat().st_size}</Size>")
        items = [f"<Contents>{file}</Contents>" for file in files]
        items += [f"<CommonPrefixes>{folder}</CommonPrefixes>" for folder in sorted(folders)]
        count = f"<KeyCount>{len(items)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(items)}</ListBucketResult>".encode()

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *details):
        pass


class ObjectStore(ThreadingHTTPServer):
    """Set `fails` to a function of a key and of the first byte that is asked for.

    `fails_to_look` decides on listings and on questions about an object. The keys in
    `forbidden` and `archived` are refused as S3 refuses them, and all are once `expired` is set.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.fails = folder, lambda key, first: False
        self.fails_to_look = lambda: False
        self.forbidden, self.archived, self.expired = set(), set(), False

    def refuses(self, method, key):
        return self.expired or key in self.forbidden or (key in self.archived and method == "GET")

    def uri(self, key):
        query = f"scheme=http&endpoint_override=127.0.0.1:{self.server_port}&region=us-east-1"
        return f"s3://someone:hunter2@bucket/{key}?{query}"


@contextlib.contextmanager
def serving(folder):
    with ObjectStore(folder) as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
