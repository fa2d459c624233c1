"""The report as one HTML file."""

import html
import json
from collections.abc import Mapping
from typing import Any


def render_page(report: Mapping[str, Any]) -> str:
    return f"<pre>{html.escape(json.dumps(report, indent=1))}</pre>"
