"""How well a net's distances tell which pairs lie within the radius."""

import math

from torch import Tensor


def accuracy_of(estimate: Tensor, distance: Tensor, radius: float) -> dict[str, float | None]:
    """Accuracy, MCC and errors of estimated distances against the true ones.

    Near is the positive class, and `fn` and `fp` are shares of all pairs, as in the paper.
    """
    if not distance.numel():
        return dict.fromkeys(("accuracy", "mcc", "fn", "fp", "mae", "rmse"))
    said, near, miss = estimate <= radius, distance <= radius, estimate.double() - distance
    tp, fp, fn, tn = (
        float((one & other).double().mean()) for one in (said, ~said) for other in (near, ~near)
    )
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return {
        "accuracy": tp + tn,
        "mcc": (tp * tn - fp * fn) / math.sqrt(margins) if margins else None,
        "fn": fn,
        "fp": fp,
        "mae": float(miss.abs().mean()),
        "rmse": float(miss.square().mean().sqrt()),
    }
