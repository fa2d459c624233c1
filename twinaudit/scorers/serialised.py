"""Find the spec's scorers, and pack them so that they reach workers that share no disk with us."""

import hashlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import pandas as pd

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.fairness.scoring import Predict
from twinaudit.repair.candidate import Candidate
from twinaudit.scorers.adapters import Checked, answer_of, answer_of_onnx, can_score
from twinaudit.spec.keys import Spec


@dataclass(frozen=True)
class SerialisedScorer:
    """A user's scorer on its way to a worker. It travels in memory and is never written to a file."""

    kind: str  # "python", "passed", "onnx" or "saved"
    content: bytes | None  # None for code that cannot be copied, and that workers import themselves
    sha256: str
    averaged: "SerialisedScorer | None" = None  # the scorer that a saved candidate averages


SerialisedScorers = Mapping[str, SerialisedScorer]


def pack_scorers(spec: Spec, passed: Mapping[str, object] | None = None) -> SerialisedScorers:
    """Logistic and logged scorers need no parcel: the audit fits them."""
    serialised = {}
    for name, entry in spec.models.items():
        if passed and name in passed:
            serialised[name] = _passed(name, passed[name])
        elif entry.python is not None:
            serialised[name] = _imported(name, entry.python, entry.folder or ".")
        elif entry.onnx is not None:
            if not storage.exists(entry.onnx):
                raise InputError(f'The model "{name}" has no file at {entry.onnx}.')
            content = storage.read_bytes(entry.onnx)
            serialised[name] = SerialisedScorer("onnx", content, hashlib.sha256(content).hexdigest())
    saved = [name for name, entry in spec.models.items() if entry.saved is not None]
    for name in sorted(saved, key=lambda name: spec.models[name].averages is not None):
        serialised[name] = pack_saved(spec, name, serialised)
    return serialised


def pack_saved(spec: Spec, name: str, serialised: SerialisedScorers) -> SerialisedScorer:
    entry = spec.models[name]
    if not storage.exists(path := entry.saved or ""):
        raise InputError(f'The model "{name}" has no file at {path}.')
    content = storage.read_bytes(path)
    if entry.averages is None:
        return SerialisedScorer("saved", content, hashlib.sha256(content).hexdigest())
    inner = serialised[entry.averages]
    settings = (inner.sha256 + spec.models[entry.averages].model_dump_json()).encode()
    return SerialisedScorer("saved", content, hashlib.sha256(content + settings).hexdigest(), inner)


def open_scorer(spec: Spec, name: str, parcel: SerialisedScorer) -> Predict:
    entry = spec.models[name]
    averaged = open_scorer(spec, entry.averages or "", parcel.averaged) if parcel.averaged else None
    try:
        if parcel.content is None:
            with _beside(entry.folder or "."):
                answer = answer_of(_target(entry.python or ""), entry.inputs)
        elif parcel.kind == "saved":
            answer = Candidate.from_bytes(parcel.content).scorer(averaged)
        elif parcel.kind == "onnx":
            answer = answer_of_onnx(parcel.content, entry.inputs)
        else:
            answer = answer_of(cloudpickle.loads(parcel.content), entry.inputs)
    except Exception as error:  # neither ONNX Runtime's errors nor the user's share a base class
        raise InputError(f'The model "{name}" cannot be loaded: {_summary(error)}') from None
    if entry.folder and Path(entry.folder).is_dir() and entry.folder not in sys.path:
        sys.path.append(entry.folder)  # for imports that the scorer makes only when it is called
    return Checked(name, answer, entry, spec.outcome.favourable if spec.outcome else None)


def check_steady(name: str, predict: Predict, table: pd.DataFrame) -> None:
    """A row's score must not depend on chance, on its place, or on the other rows."""
    rows = np.arange(len(table))[::-2]
    first, again = predict(table.copy())[rows], predict(table.iloc[rows].reset_index(drop=True))
    if not np.allclose(first, again, rtol=1e-4, atol=1e-5 * np.abs(first).max()):
        raise InputError(
            f'The model "{name}" gave different answers to the same rows. '
            "Seed it, switch off dropout, and score each row without looking at the others."
        )


def _passed(name: str, model: object) -> SerialisedScorer:
    if not can_score(model):
        raise InputError(
            f'The model "{name}" is neither callable nor has it a method predict or predict_proba.'
        )
    try:
        content = cloudpickle.dumps(model)
    except Exception as error:
        advice = "Put it in a module and name it in the spec with python."
        raise InputError(
            f'The model "{name}" cannot be sent to the workers ({_summary(error)}). {advice}'
        ) from None
    return SerialisedScorer("passed", content, hashlib.sha256(content).hexdigest())


def _imported(name: str, target: str, folder: str) -> SerialisedScorer:
    if not all(target.partition(":")):
        raise InputError(f'The model "{name}" must be written as "module:function", not "{target}".')
    with _beside(folder):
        try:
            model = _target(target)
        except Exception as error:
            raise InputError(
                f'The model "{name}" cannot be imported from {folder}: {_summary(error)}'
            ) from None
        if not can_score(model):
            raise InputError(f'The model "{name}" names "{target}", which is not a function or an estimator.')
        local = _modules_in(folder)
        files = sorted(
            {Path(f) for m in [*local.values(), sys.modules[target.partition(":")[0]]] if (f := m.__file__)}
        )
        sha256 = hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()
        for module in local.values():
            cloudpickle.register_pickle_by_value(module)
        try:
            return SerialisedScorer("python", cloudpickle.dumps(model), sha256)
        except Exception:  # it holds a connection, a lock or the like
            return SerialisedScorer("python", None, sha256)
        finally:
            for module in local.values():
                cloudpickle.unregister_pickle_by_value(module)


def _target(target: str) -> object:
    module, _, attributes = target.partition(":")
    return reduce(getattr, attributes.split("."), importlib.import_module(module))


@contextmanager
def _beside(folder: str) -> Iterator[None]:
    """Import afresh from `folder` and then forget it: two specs may each have their own `scoring.py`."""
    earlier = {name: sys.modules.pop(name) for name in _modules_in(folder)}
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    # Bytecode is judged fresh by size and whole seconds, which a quick edit can slip past.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(folder)
        for name in _modules_in(folder):
            del sys.modules[name]
        sys.modules.update(earlier)


def _modules_in(folder: str) -> dict[str, ModuleType]:
    """Those imported from `folder` itself, and not from an environment that happens to lie under it."""
    found = {}
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and top != "twinaudit":
            home = str(Path(folder, top))
            if file == f"{home}.py" or file.startswith(home + "/"):
                found[name] = module
    return found


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
