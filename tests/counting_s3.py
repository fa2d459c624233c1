"""As much of S3 as reading needs, over a local folder, with a count of the bytes that it has served."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        path, query = self.server.root / unquote(url.path).lstrip("/"), parse_qs(url.query)
        if "list-type" in query:
            return self.answer(200, listing(path, query.get("prefix", [""])[0], "delimiter" in query))
        if not path.is_file():
            return self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        content = path.read_bytes()
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(span[1]) : int(span[2]) + 1]
        self.server.served.append(len(content) if self.command == "GET" else 0)
        return self.answer(206 if span else 200, content)

    do_HEAD = do_GET

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


def listing(bucket, prefix, shallow):
    files = {path.relative_to(bucket).as_posix(): path for path in bucket.rglob("*") if path.is_file()}
    entries = set()
    for key in (key for key in files if key.startswith(prefix)):
        first, deeper, _ = key.removeprefix(prefix).partition("/")
        entries.add(
            f"<CommonPrefixes><Prefix>{prefix}{first}/</Prefix></CommonPrefixes>"
            if shallow and deeper
            else f"<Contents><Key>{key}</Key><Size>{files[key].stat().st_size}</Size></Contents>"
        )
    body = f"<KeyCount>{len(entries)}</KeyCount>{''.join(sorted(entries))}"
    return f"<ListBucketResult>{body}</ListBucketResult>".encode()


@contextmanager
def counting_s3(root):
    """Each folder in `root` is a bucket. The server's `served` has the size of each answer from an object."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.served = root, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
