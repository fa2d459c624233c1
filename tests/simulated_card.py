"""A stand-in for a GPU. It computes on the CPU, but keeps track of which tensors would be on a card.

So it takes the code's paths for a card, finds the calls that a card would refuse, and counts those that would
make the host wait for it. It says nothing of a card's speed, or of its rounding.
"""

import sys
from collections import Counter
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

import twinaudit

CARD = torch.device("cpu", 0)  # torch drops the index from a tensor's own device, so this is ours alone

_ROOT = f"{Path(twinaudit.__file__).parent}/"
_READS = {"item", "tolist", "cpu", "equal", "allclose", "__bool__", "__float__", "__int__", "__index__"}
_SHAPED_BY_VALUES = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select", "argwhere"}
_CHECKED = {
    f"linalg_{name}" for name in ("solve", "lstsq", "cholesky", "inv", "pinv", "eigh", "eigvalsh", "svd")
}
_INDEXING = ("__getitem__", "__setitem__")


class SimulatedCard(TorchFunctionMode):
    """`waits` and `refused` count calls by the line of the package that makes them."""

    def __init__(self):
        super().__init__()
        self.waits, self.refused = Counter(), Counter()

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        tensors = list(_tensors([*arguments, *options.values()]))
        there = [each for each in tensors if _is_there(each)]
        if name == "__get__" and there:
            answers = {"device": CARD, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        result = function(*arguments, **options)
        ends_there = _destination(name, arguments, options, bool(there))
        if there and (_waits(name, arguments) or not ends_there):
            self.waits[_caller()] += 1
        if there and _is_refused(name, arguments, tensors):
            self.refused[f"{_caller()} {name}"] += 1
        if arguments and result is arguments[0]:
            if name not in ("to", "cpu", "as_tensor"):  # in place
                return result
            result = result if _is_there(result) == ends_there else result.view_as(result)
        for each in _tensors([result]):
            each.is_on_card = ends_there
        return result


def _is_there(tensor):
    return getattr(tensor, "is_on_card", False)


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and not (value and isinstance(value[0], float)):
            yield from _tensors(value)


def _destination(name, arguments, options, reads_there):
    """Whether the result is on the card."""
    for wanted in (options.get("device"), *(arguments[1:2] if name == "to" else ())):
        if isinstance(wanted, torch.Tensor):
            return _is_there(wanted)
        if isinstance(wanted, str | torch.device):
            return torch.device(wanted) == CARD
    return _is_there(arguments[0]) if name.startswith("new_") else reads_there and name != "cpu"


def _waits(name, arguments):
    if name in _INDEXING:  # by a mask, or by a tensor that is one number
        return any(_is_there(i) and (i.dtype == torch.bool or not i.ndim) for i in _tensors(arguments[1:2]))
    if name == "repeat_interleave":
        return isinstance(arguments[min(1, len(arguments) - 1)], torch.Tensor)
    return name in _READS | _SHAPED_BY_VALUES | _CHECKED or (name == "where" and len(arguments) == 1)


def _is_refused(name, arguments, tensors):
    """NumPy cannot read a card, and only single numbers and indices may come from the host."""
    if name in _INDEXING:
        by_card = any(map(_is_there, _tensors(arguments[1:2])))
        return by_card and not _is_there(arguments[0])
    moves = name in ("to", "copy_", "tensor_split") or name.startswith("new_")
    mixed = any(each.ndim and not _is_there(each) for each in tensors)
    return name in ("numpy", "__array__") or (mixed and not moves)


def _caller():
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith(_ROOT):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.removeprefix(_ROOT)}:{frame.f_lineno}"
