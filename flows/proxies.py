"""Keep calls to this machine away from a company's proxy, which could not pass them on."""

import os
import urllib.request

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def exempt_loopback() -> None:
    """Add loopback to `no_proxy`, for this process and those that it starts."""
    proxies = urllib.request.getproxies()  # the environment's or, on macOS, the system's
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if not proxies or "*" in exempt:
        return
    if not urllib.request.getproxies_environment():  # any such variable hides the system's settings
        os.environ.update({f"{scheme}_proxy": url for scheme, url in proxies.items()})
    os.environ["no_proxy"] = ",".join(dict.fromkeys([*exempt, *_LOOPBACK]))
