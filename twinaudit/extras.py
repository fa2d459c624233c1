"""Optional libraries, imported when first needed."""

from importlib import import_module
from typing import Any

from twinaudit.errors import InputError


def library(name: str, extra: str | None = None) -> Any:
    """The module, or an error that names its extra, which by default is called as its top module is."""
    top = name.partition(".")[0]
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != top:
            raise
        advice = f'pip install "twinaudit[{extra or top}]"'
        raise InputError(f"needs {top}, which is not installed: {advice}") from None
