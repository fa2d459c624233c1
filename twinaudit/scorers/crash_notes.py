"""Name a model that ends its process: a note lies on disk for as long as the model runs."""

import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_Place = tuple[Callable[[], str], str]  # what gives the notes' folder, and the name of the task
_PLACE: ContextVar[_Place | None] = ContextVar("crash notes", default=None)

# It waits until we close its input, or die, and then prints any note that is left.
_WATCHER = """
import pathlib, shutil, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.read()
for note in pathlib.Path(sys.argv[1]).glob("*"):
    sys.stderr.buffer.write(note.read_bytes() + b"\\n")
shutil.rmtree(sys.argv[1])
"""


@contextmanager
def noted(name: str) -> Iterator[None]:
    """Around anything that runs the code of the model `name`."""
    note = None
    with suppress(OSError):  # a full disk is told of where it matters
        if place := _PLACE.get():
            note = Path(place[0](), f"{place[1]}-{uuid.uuid4().hex}.running")
            note.write_text(_told(name), encoding="utf-8")
    try:
        yield
    finally:
        if note:
            note.unlink(missing_ok=True)


def _told(name: str) -> str:
    return (
        f'The process ended while the model "{name}" was running. Try the model alone: it may crash or call '
        "os._exit. If it needs too much memory, lower its key batch."
    )


@contextmanager
def _kept_in(folder: Callable[[], str], task: str) -> Iterator[None]:
    token = _PLACE.set((cache(folder), task))
    try:
        yield
    finally:
        _PLACE.reset(token)


@contextmanager
def in_this_process() -> Iterator[None]:
    """If a model ends this process, a small child process, started when a model first runs, says so."""
    with ExitStack() as stack:

        def watched_folder() -> str:
            folder = tempfile.mkdtemp(prefix="twinaudit-")
            command = [sys.executable, "-I", "-S", "-c", _WATCHER, folder]
            watcher = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            stack.callback(watcher.terminate)  # a model's own children may hold the pipe open
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            return folder

        with _kept_in(watched_folder, "here"):
            yield


@contextmanager
def on_a_worker(folder: str | None, task: str) -> Iterator[None]:
    """Notes go to `folder`, for `fatal_model` to find. On remote storage they would slow every call."""
    if folder is None or "://" in folder:
        yield
        return

    def made() -> str:
        Path(folder).mkdir(parents=True, exist_ok=True)
        return folder

    with _kept_in(made, task):
        yield


def fatal_model(folder: str) -> str | None:
    """The note that one task left more than once. A single note may be of a worker that still runs."""
    left = Counter[tuple[str, str]]()
    for note in Path(folder).glob("*.running"):
        with suppress(FileNotFoundError):
            left[note.name.partition("-")[0], note.read_text(encoding="utf-8")] += 1
    return next((text for (_, text), count in left.most_common(1) if count > 1), None)
