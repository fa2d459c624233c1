"""Functions and objects in Python: named in the spec as "module:name", or passed to `audit`."""

import hashlib
import importlib
import io
import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import cloudpickle

from twinaudit.errors import InputError
from twinaudit.scorers import registry
from twinaudit.scorers.calls import summary
from twinaudit.scorers.imports import FolderImports
from twinaudit.scorers.model import Model
from twinaudit.scorers.torch import ExportPickler
from twinaudit.spec.model_keys import ScorerSpec


def pack_passed(model: object) -> tuple[bytes, str]:
    if not _can_score(model):
        raise InputError("is neither callable nor has it a method predict or predict_proba.")
    try:
        content = _pickled(model)
    except Exception as error:
        advice = "Put it in a module and name it in the spec with python."
        raise InputError(f"cannot be sent to the workers ({summary(error)}). {advice}") from None
    return content, hashlib.sha256(content).hexdigest()


def pack(entry: ScorerSpec) -> tuple[bytes | None, str]:
    """The object with the modules beside the spec, or None if each worker must import it for itself."""
    target, folder = entry.python or "", entry.folder or "."
    if not all(target.partition(":")):
        raise InputError(f'must be written as "module:function", not "{target}".')
    with (imports := FolderImports(folder)):
        try:
            model = _imported(target)
        except Exception as error:
            raise InputError(f"cannot be imported from {folder}: {summary(error)}") from None
        if not _can_score(model):
            raise InputError(f'names "{target}", which is not a function or an estimator.')
        local = list(imports.loaded().values())
        files = sorted(
            {Path(f) for m in [*local, sys.modules[target.partition(":")[0]]] if (f := m.__file__)}
        )
        sha256 = hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _pickled(model), sha256
        except Exception:  # it holds a connection, a lock or the like
            return None, sha256
        finally:
            for module in local:
                cloudpickle.unregister_pickle_by_value(module)


def load(content: bytes | None, entry: ScorerSpec) -> Model:
    if entry.python is None:
        return registry.adapt(cloudpickle.loads(content), entry)
    model, imports = unpacked(content, entry)
    with imports:
        return replace(registry.adapt(model, entry), context=imports)


def unpacked(content: bytes | None, entry: ScorerSpec) -> tuple[Any, FolderImports]:
    """The object that `pack` packed, and the context in which its own modules are found."""
    with (imports := FolderImports(entry.folder or ".")):
        return _imported(entry.python or "") if content is None else cloudpickle.loads(content), imports


def _pickled(model: object) -> bytes:
    ExportPickler(file := io.BytesIO()).dump(model)
    return file.getvalue()


def _imported(target: str) -> object:
    module, _, attributes = target.partition(":")
    return reduce(getattr, attributes.split("."), importlib.import_module(module))


def _can_score(model: object) -> bool:
    return callable(model) or hasattr(model, "predict_proba") or hasattr(model, "predict")
