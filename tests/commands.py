"""The `twinaudit` command, called in this process."""

import sys
from unittest.mock import patch

import pytest

from twinaudit.cli import main


def twinaudit(*words):
    """The exit code."""
    with patch.object(sys, "argv", ["twinaudit", *map(str, words)]), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code or 0
