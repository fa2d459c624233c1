"""Torch modules, including those made by `torch.export` and TorchScript."""

import io
from contextlib import suppress
from typing import Any

import cloudpickle
import pandas as pd
import torch

from twinaudit.errors import InputError
from twinaudit.scorers.model import Model, in_fixed_batches
from twinaudit.spec.model_keys import ScorerSpec


def adapt(model: Any, entry: ScorerSpec) -> Model:
    module = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    if not isinstance(module, torch.nn.Module):
        return Model(module, entry.inputs)
    with suppress(NotImplementedError):  # an exported module keeps the mode that it was exported in
        module.eval()
    names = getattr(module, "feature_names_in_", entry.inputs)
    example = _example_input(module)
    weights = (part for part in (*module.parameters(), *module.buffers()) if part.is_floating_point())
    like = next(weights, torch.zeros(0)) if example is None else example
    size = None if example is None else example.shape[0]

    def method(name: str) -> Any:
        def call(rows: pd.DataFrame) -> Any:
            with torch.no_grad():
                if names is not None:
                    matrix = torch.tensor(rows.astype(float).to_numpy(), dtype=like.dtype, device=like.device)
                    return in_fixed_batches(getattr(module, name), size, matrix)
                try:
                    return getattr(module, name)(rows)
                except (TypeError, AttributeError, ValueError):
                    raise InputError(
                        "takes a tensor: list its columns, in order, with its key inputs."
                    ) from None

        return call

    decision = method("predict") if hasattr(module, "predict") else None
    return Model(method("__call__"), None if names is None else list(names), "logits", decision=decision)


def _example_input(module: object) -> Any:
    """For an exported module, a tensor with no data, of the shape and dtype that it takes. Else None."""
    slots = module.graph.find_nodes(op="placeholder") if isinstance(module, torch.fx.GraphModule) else []
    return slots[0].meta.get("val") if len(slots) == 1 else None


class ExportPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that also copies exports, which only torch's own format brings back whole."""

    def reducer_override(self, thing: Any) -> Any:
        if (like := _example_input(thing)) is not None:
            example = torch.zeros([int(size) for size in like.shape], dtype=like.dtype, device=like.device)
            return torch.export.ExportedProgram.module, (torch.export.export(thing, (example,)),)
        if isinstance(thing, torch.export.ExportedProgram):
            torch.export.save(thing, file := io.BytesIO())
            return torch.export.load, (io.BytesIO(file.getvalue()),)
        if isinstance(thing, torch.jit.ScriptModule):
            torch.jit.save(thing, file := io.BytesIO())
            return torch.jit.load, (io.BytesIO(file.getvalue()),)
        return super().reducer_override(thing)
