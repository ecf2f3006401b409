"""Keep calls to a Prefect server on this machine away from an HTTP proxy."""

import ipaddress
import os
from urllib.parse import urlsplit
from urllib.request import getproxies_environment


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def bypass_proxy(url: str) -> None:
    """Prefect's many clients take their proxy from the environment alone, so that must change.

    Only this one port is exempted, which leaves every other request of the process as it was.
    """
    proxies = getproxies_environment()
    exempt = proxies.pop("no", "")
    if not (proxies and is_loopback(url)) or exempt == "*":
        return
    parts = urlsplit(url)
    # httpx takes an IPv6 address only without a port.
    entry = parts.hostname if "[" in parts.netloc else parts.netloc.rpartition("@")[2]
    if entry not in exempt.split(","):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [exempt, entry]))
