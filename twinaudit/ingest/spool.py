"""Chunks that have been read once, kept in a nameless local file so that the text is parsed only once."""

import tempfile
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from twinaudit.ingest.source import Chunk

MAX_BYTES = 2**30  # a temporary folder may be small, or held in memory


class ChunkStore(Protocol):
    """Where typed chunks wait. They can be read back if it is `whole`, and `close` gives that up."""

    @property
    def whole(self) -> bool: ...

    def add(self, chunk: Chunk) -> None: ...

    def chunks(self) -> Iterator[Chunk]: ...

    def close(self) -> None: ...


class Spool:
    """Chunks in a file. It is no longer `whole` once it is closed or there is no room."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (`close` is for the owner to call)
        self._sizes: list[int] = []

    @property
    def whole(self) -> bool:
        return not self._file.closed

    def add(self, chunk: Chunk) -> None:
        if not self.whole or self._file.tell() > MAX_BYTES:
            return self.close()
        self._sizes.append(len(content := packed(chunk)))
        try:
            if self._file.write(content) < len(content):
                self.close()
        except OSError:
            self.close()

    def chunks(self) -> Iterator[Chunk]:
        self._file.seek(0)
        for size in self._sizes:
            yield unpacked(self._file.read(size))

    def close(self) -> None:
        self._file.close()


def packed(chunk: Chunk) -> pa.Buffer:
    table, sink = chunk.table.append_column("_row", pa.array(chunk.numbers)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue()


def unpacked(content: bytes) -> Chunk:
    table = pa.ipc.open_stream(content).read_all()
    return Chunk(table.drop_columns("_row"), table["_row"].to_numpy())
