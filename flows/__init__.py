"""Prefect flows: order and fan-out, and the servers that they run on."""

import os

from twinaudit.flows.proxies import exempt_loopback

# Prefect reads these when it is imported, here and in every process that we start.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY"] = "false"

exempt_loopback()
