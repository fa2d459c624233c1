"""Prefect flows: order and fan-out, and the servers that they run on."""

import os
from urllib.request import getproxies_environment

# Prefect reads these when it is imported, here and in every process that we start.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY"] = "false"

# A company's proxy must not be asked for our own server.
_proxies = getproxies_environment()
if _proxies.keys() & {"http", "all", "ws"} and not {"*", "127.0.0.1"} & set(
    _proxies.get("no", "").split(",")
):
    os.environ["no_proxy"] = ",".join(filter(None, [_proxies.get("no"), "127.0.0.1"]))
