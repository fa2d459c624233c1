"""An endpoint that speaks MLflow's scoring protocol. Rows go to the spec's address and to no other."""

import hashlib
import json
import os
import ssl
import weakref
from typing import Any

import certifi
import httpx
import numpy as np
import pandas as pd

from twinaudit.errors import InputError
from twinaudit.scorers.model import Model
from twinaudit.spec.model_keys import ScorerSpec

_PASSING = (408, 429, 502, 503, 504)  # statuses that are worth another try


def pack(entry: ScorerSpec) -> tuple[bytes, str]:
    """Each worker reads the token from its own environment."""
    _token(entry)
    return b"", hashlib.sha256(str(entry.http).encode()).hexdigest()


def _token(entry: ScorerSpec) -> str:
    token = os.environ.get(entry.token_env or "", "").strip()
    if entry.token_env and not (token and token.isascii() and token.isprintable()):
        raise InputError(f"needs its token, on one line, in the environment variable {entry.token_env}.")
    return token


def load(content: bytes, entry: ScorerSpec) -> Model:
    url, token, trusted = str(entry.http), _token(entry), ssl.create_default_context()
    trusted.load_verify_locations(certifi.where())
    client = httpx.Client(
        headers={
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {token}"} if token else {}),
        },
        timeout=entry.seconds_allowed,
        verify=trusted,
        follow_redirects=False,
        trust_env=False,  # no proxy
    )

    def predict(rows: pd.DataFrame) -> Any:
        # Not `to_json`, which rounds numbers.
        cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
        body = json.dumps({"dataframe_split": {"columns": list(rows), "data": cells}}, default=str)
        try:
            reply = client.post(url, content=body)
        except httpx.TransportError as error:
            raise ConnectionError(f"{type(error).__name__} at {url}") from None
        if reply.status_code in _PASSING:
            raise ConnectionError(f"status {reply.status_code} from {url}")
        if reply.is_redirect:
            raise InputError(
                "redirects to another address, which is not followed. Name that one in the spec."
            )
        if reply.status_code in (401, 403):
            raise InputError(f"refused the request with status {reply.status_code}. Check token_env.")
        if not reply.is_success:
            said = " ".join((reply.text.replace(token, "…") if token else reply.text).split())
            problem = f"answered with status {reply.status_code}."
            problem += "" if entry.inputs else " It was sent every column: list its own with its key inputs."
            raise InputError(f"{problem} It said: {said:.400}", problem)
        return _predictions(reply)

    weakref.finalize(predict, client.close)
    return Model(predict, entry.inputs, "predictions")


def _predictions(reply: httpx.Response) -> Any:
    try:
        found = reply.json()
        found = found["predictions"] if isinstance(found, dict) else found
        return pd.DataFrame(found) if isinstance(found[0], dict) else np.array(found)
    except (ValueError, LookupError, TypeError):
        raise InputError('did not answer with {"predictions": [...]}, as MLflow\'s protocol asks.') from None
