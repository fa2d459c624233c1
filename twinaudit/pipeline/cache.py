"""A step's output: a folder of files, and a manifest of their checksums that is written last."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import safetensors.torch
import torch

from twinaudit import storage
from twinaudit.causal.on_device import on_host

MANIFEST = "manifest.json"


class DamagedError(RuntimeError):
    """A cached file is missing, or is not what its step wrote."""


@dataclass(frozen=True)
class Output:
    """What a step writes. It can be named before the step has run, and read afterwards."""

    folder: str
    key: str
    lasting: bool  # whether a later run may use it

    @property
    def is_done(self) -> bool:
        return storage.exists(f"{self.folder}/{MANIFEST}")

    def file(self, name: str) -> "File":
        return self.files()[name]

    def files(self) -> "dict[str, File]":
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = storage.read_json(f"{self.folder}/{MANIFEST}")
            if manifest["checksum"] == storage.digest(self.key, manifest["files"]):
                return {name: File(self, name, sha256) for name, sha256 in manifest["files"].items()}
        raise DamagedError(f"{self.folder}/{MANIFEST} is missing or damaged.")

    def discard_if_damaged(self) -> None:
        try:
            for file in self.files().values():
                file.bytes()
        except DamagedError:
            storage.remove(f"{self.folder}/{MANIFEST}")


@dataclass(frozen=True)
class File:
    """One file of a finished step. A step that is given it depends on its content, however it came about."""

    output: Output
    name: str
    sha256: str

    @property
    def url(self) -> str:
        return f"{self.output.folder}/{self.name}"

    def frame(self, columns: list[str] | None = None) -> pd.DataFrame:
        return storage.from_parquet(self.bytes(), columns)

    def json(self) -> Any:
        return json.loads(self.bytes())

    def tensors(self, device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
        return {name: part.to(device) for name, part in safetensors.torch.load(self.bytes()).items()}

    def bytes(self) -> bytes:
        with suppress(FileNotFoundError):
            if hashlib.sha256(content := storage.read_bytes(self.url)).hexdigest() == self.sha256:
                return content
        raise DamagedError(f"{self.url} is missing or damaged.")


class Writer:
    """The means by which a step's function writes its output."""

    def __init__(self, output: Output) -> None:
        self.folder, self._key = output.folder, output.key
        self._files: dict[str, str] = {}

    def adopt(self, url: str) -> None:
        """Count in a file that other code has written into `folder`."""
        storage.make_private(url)
        self._files[url.removeprefix(f"{self.folder}/")] = storage.file_hash(url)

    def copy(self, name: str, file: File) -> None:
        storage.write_bytes(f"{self.folder}/{name}", file.bytes(), private=True)
        self._files[name] = file.sha256

    def finish(self) -> None:
        manifest = {"files": self._files, "checksum": storage.digest(self._key, self._files)}
        storage.write_bytes(f"{self.folder}/{MANIFEST}", storage.as_json(manifest), private=True)

    def frame(self, name: str, frame: pd.DataFrame) -> None:
        self.bytes(name, storage.as_parquet(frame))

    def json(self, name: str, content: object) -> None:
        self.bytes(name, storage.as_json(content))

    def tensors(self, name: str, tensors: dict[str, torch.Tensor]) -> None:
        self.bytes(name, safetensors.torch.save(on_host(tensors)))

    def bytes(self, name: str, content: bytes) -> None:
        storage.write_bytes(f"{self.folder}/{name}", content, private=True)
        self._files[name] = hashlib.sha256(content).hexdigest()
