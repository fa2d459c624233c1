"""Audit a tabular model for causal fairness. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinaudit.causal.equations import Equation
    from twinaudit.causal.public import CausalModel
    from twinaudit.errors import InputError
    from twinaudit.launch import audit
    from twinaudit.metric.net import MetricNet
    from twinaudit.repair.adapter import Adapter
    from twinaudit.report.finished import Report

__version__ = "0.1.0"
__all__ = ["Adapter", "CausalModel", "Equation", "InputError", "MetricNet", "Report", "audit"]

# Loaded on first use, so that `--help` needs no torch and the mathematics needs no Prefect.
_HOMES = {
    "Adapter": "repair.adapter",
    "CausalModel": "causal.public",
    "Equation": "causal.equations",
    "InputError": "errors",
    "MetricNet": "metric.net",
    "Report": "report.finished",
    "audit": "launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'twinaudit' has no attribute {name!r}")
    return getattr(import_module(f"twinaudit.{_HOMES[name]}"), name)
