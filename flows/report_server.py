"""Show the served audits' reports on loopback: a browser follows no link from the UI to a file."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.flows.child_process import LOOPBACK
from twinaudit.flows.links import PUBLISHED
from twinaudit.runs.run_folder import PAGE
from twinaudit.runs.schema import read_report


@contextmanager
def publishing(root: str, port: int) -> Iterator[str]:
    """Serve the pages under `root`, on `port` if it is free, and have new runs link to them."""

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if (page := _page(root, self.path)) is None:
                self.send_error(HTTPStatus.NOT_FOUND, explain="No report has this link")
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object) -> None:
            """The terminal is for the runs."""

    try:
        server = ThreadingHTTPServer((LOOPBACK, port), Pages)
    except (OSError, OverflowError):
        server = ThreadingHTTPServer((LOOPBACK, 0), Pages)
    url = f"http://{LOOPBACK}:{server.server_port}"
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ[PUBLISHED] = f"{root}={url}"
        try:
            yield url
        finally:
            del os.environ[PUBLISHED]
            server.shutdown()


def _page(root: str, link: str) -> bytes | None:
    """Only a page, never a file of rows, and only for a link that has its run's random id."""
    path, _, run = link.partition("?run=")
    inner, _, name = unquote(path, errors="surrogateescape").rpartition("/")
    if name != PAGE or not inner.startswith("/") or ".." in inner.split("/") or "::" in inner:
        return None
    with suppress(OSError, InputError, ValueError):
        if secrets.compare_digest(read_report(root + inner).record.run.encode(), run.encode()):
            return storage.read_bytes(f"{root}{inner}/{PAGE}")
    return None
