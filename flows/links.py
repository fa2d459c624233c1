"""An address at which a browser can open a run's report."""

import os
from pathlib import Path
from urllib.parse import quote

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.runs.run_folder import PAGE

PUBLISHED = "TWINAUDIT_PUBLISHED"
_SIGNED_SECONDS = 7 * 24 * 3600  # the longest that S3 allows


def published() -> tuple[str, str] | None:
    """The folder that a web server shows, and its address there."""
    if not (setting := os.environ.get(PUBLISHED)):
        return None
    folder, found, rest = setting.partition("=http")
    if not (folder and found and storage.is_web(url := f"http{rest}")):
        raise InputError(
            f'{PUBLISHED} must be FOLDER=URL, as /srv/runs=https://intranet/runs, not "{setting}".'
        )
    return storage.absolute(folder).rstrip("/"), url.rstrip("/")


def page_link(folder: str, run: str) -> str:
    """Where the folder is published, or else a signed link to S3, or else the page's own location."""
    page = f"{folder}/{PAGE}"
    if (shown := published()) and page.startswith(f"{shown[0]}/"):
        return f"{shown[1]}{quote(page.removeprefix(shown[0]), errors='surrogateescape')}?run={run}"
    if page.startswith(("s3://", "s3a://")):
        return _signed(page)
    return quote(page, safe=":/") if storage.is_url(page) else Path(page).as_uri()


def _signed(page: str) -> str:
    store, path = storage.locate(page)
    # Left to itself, botocore signs links by an older method, which newer buckets refuse.
    options = store.storage_options | {"config_kwargs": {"signature_version": "s3v4"} | store.config_kwargs}
    shown = {"ResponseContentType": "text/html; charset=utf-8"}  # else a browser would only save it
    return str(type(store)(**options).sign(path, _SIGNED_SECONDS, **shown))
