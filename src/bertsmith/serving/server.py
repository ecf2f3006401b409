"""Run the server until SIGTERM or Ctrl-C, and then finish the requests in flight."""

import gc
import logging
import signal
import socket
from typing import Any

import uvicorn

from bertsmith.errors import InputError
from bertsmith.serving.app import create_app
from bertsmith.serving.champion import Champion
from bertsmith.serving.settings import Settings

LOOPBACK = ("127.0.0.1", "::1")
# Longer than a load balancer keeps an idle connection (Google's: 600 s), so none closes in use.
_KEEP_ALIVE_SECONDS = 620

log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int) -> None:
    with _bind(host, port) as listener:  # first, since loading a model may take minutes
        champion = Champion(settings)
        _describe(champion, listener)
        server = create_server(champion, log_level="warning")
        # uvicorn raises the signal again once it has shut down, which would fail the command.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        # The command's own threshold is for imports, and would let a server's garbage pile up.
        gc.set_threshold(5000, 10, 10)
        server.run([listener])


def create_server(champion: Champion, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(champion),
        access_log=False,
        proxy_headers=False,
        # Even if httptools is installed. It is faster, but has no limit on headers, and drops the
        # body of a request that offers an upgrade to HTTP/2, as Java's HttpClient does.
        http="h11",
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        **options,
    )
    return uvicorn.Server(config)


def _bind(host: str, port: int) -> socket.socket:
    """Not yet listening, so a probe is refused until the model can answer."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # With the protocol named, asyncio turns off Nagle's algorithm, which would add 40 ms.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
        ) from None
    return listener


def _describe(champion: Champion, listener: socket.socket) -> None:
    served, (host, port, *_) = champion.current, listener.getsockname()
    if target := champion.settings.defaults.target_accuracy:
        log.info("%s", served.model.describe_target(target))
    if not served.model.held_out:
        log.info("Drift is not monitored. %s", served.model.why_no_held_out())
    if host not in LOOPBACK and not champion.settings.api_key:
        log.warning("Anyone who can reach this port may call the model. Set BERTSMITH_API_KEY.")
    address = f"[{host}]" if ":" in host else host
    log.info(
        "Serving %s (%s) on http://%s:%d", served.pinned.address, served.id.format, address, port
    )
