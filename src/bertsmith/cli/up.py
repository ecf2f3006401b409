"""`bertsmith up`: a Prefect server, its UI and a worker on this machine, until Ctrl-C."""

import json
import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from platformdirs import user_cache_path

from bertsmith.cli import terminal
from bertsmith.cli.recipes import build_recipe
from bertsmith.components import POOLS
from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.local import Local
from bertsmith.recipe.parsing import RecipeDict, flatten_recipe, parse_override, set_dotted_keys
from bertsmith.recipe.schema import NO_DATA
from bertsmith.recipe.secrets import mask_secrets
from bertsmith.runtime.proxies import bypass_proxy
from bertsmith.runtime.running_up import announce
from bertsmith.runtime.watchdog import Watchdog
from bertsmith.store import Store

_WORKER = "bertsmith-up"
_START_SECONDS = 300
# Long enough for a run to save its checkpoint.
_STOP_SECONDS = 60
_READY_MESSAGE = (
    "Ready at {ui}/deployments. To train, open train/default and choose Run, Custom run.\n"
    "bertsmith's commands find it by themselves. For Prefect's: export PREFECT_API_URL={api}\n"
    "Ctrl-C stops it."
)

log = logging.getLogger(__name__)


def up(port: int, settings: Sequence[str], as_json: bool) -> None:
    _check_port(port)
    build_recipe(NO_DATA, {}, settings)  # validates them
    defaults = mask_secrets(set_dotted_keys({}, dict(map(parse_override, settings))))
    Store().check_writable()
    ui, folder = f"http://127.0.0.1:{port}", user_cache_path("bertsmith") / f"up-{port}"
    folder.mkdir(parents=True, exist_ok=True)
    _configure_prefect(ui, folder)
    bypass_proxy(ui)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        log.info("Starting. The server's and the worker's logs are in %s.", folder)
        server = _start("server", ["bertsmith.cli.up_server", str(port)], folder, stack)
        _wait_until_healthy(server, f"{ui}/api/health", folder)
        _deploy(defaults)
        _crash_unfinished_runs()  # left by a start that was killed
        stack.callback(_crash_unfinished_runs)
        stack.enter_context(announce(ui, Store().root.uri))
        work = ["worker", "start", "--pool", Local.work_pool, "--install-policy", "never"]
        worker = _start("worker", ["prefect", *work, "--name", _WORKER], folder, stack)
        stack.callback(log.info, "Stopping.")
        addresses = {"ui": ui, "api": f"{ui}/api", "store": Store().root.uri}
        terminal.out(json.dumps(addresses) if as_json else _READY_MESSAGE.format(**addresses))
        while True:
            _check_running(server, "server", folder)
            _check_running(worker, "worker", folder)
            time.sleep(0.5)


def serve_pages(host: str, port: int) -> None:
    import uvicorn

    from bertsmith.report.server import LOOPBACK, create_app

    _check_port(port, host)
    login = os.environ.get("PREFECT_API_AUTH_STRING", "")
    if host not in LOOPBACK and not login:
        log.warning("Reports quote your data, and PREFECT_API_AUTH_STRING sets no login for them.")
    log.info("For links to it, give runs BERTSMITH_PAGES_URL=http://%s:%d", host, port)
    uvicorn.run(create_app(Store(), host, login), host=host, port=port, log_level="warning")


def _configure_prefect(ui: str, folder: Path) -> None:
    os.environ.setdefault("PREFECT_WORKER_QUERY_SECONDS", "1")
    os.environ.setdefault("PREFECT_WORKER_PREFETCH_SECONDS", "1")
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")
    # Whatever server the user's profile names, these runs stay here.
    os.environ.update(PREFECT_API_URL=f"{ui}/api", PREFECT_API_KEY="", PREFECT_UI_API_URL="/api")
    # By default Prefect writes its UI into its own package, which may be read-only.
    os.environ["PREFECT_UI_STATIC_DIRECTORY"] = str(folder / "ui")
    os.environ["BERTSMITH_STORE"] = Store().root.uri


def _check_port(port: int, host: str = "127.0.0.1") -> None:
    try:
        socket.create_server((host, port or -1)).close()
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else "no such port"
        message = f"Cannot listen on port {port}: {cause}. Name another with --port."
        raise InputError(message) from None


def _deploy(defaults: RecipeDict) -> None:
    from bertsmith.orchestration import deployments, work_pools
    from bertsmith.orchestration.unused_keys import used_keys

    command = shlex.join([sys.executable, "-P", "-m", "prefect.engine"])
    changes = {Local.name: {"working_dir": os.getcwd(), "command": command}}
    work_pools.save_templates(work_pools.build_templates(changes, online=True))
    specs = deployments.standard_deployments(POOLS, with_recipes=False)
    for spec in specs:
        if spec.name == "default":
            used = used_keys(spec.full_name.partition("/")[0])
            values = {key: x for key, x in flatten_recipe(defaults).items() if key in used}
            spec.recipe = set_dotted_keys({}, values)
    deployments.apply(specs)


def _crash_unfinished_runs() -> None:
    """A run that stayed Running would hold its deployment's only slot at the next start."""
    from bertsmith.orchestration.work_pools import crash_runs_of

    with suppress(httpx.HTTPError):
        crash_runs_of(_WORKER, "`bertsmith up` was stopped. Run it again to resume.")


def _start(name: str, arguments: list[str], folder: Path, stack: ExitStack) -> psutil.Popen:
    # In a session of its own, so that Ctrl-C leaves the server up until the runs have ended.
    with (folder / f"{name}.log").open("wb") as output:
        process = psutil.Popen(
            [sys.executable, "-P", "-m", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    stack.callback(Watchdog(-process.pid).dismiss)
    stack.callback(_stop, process)
    return process


def _stop(process: psutil.Popen) -> None:
    """The runs first, then what started them. A second Ctrl-C kills them all."""
    tree: list[psutil.Process] = []
    try:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
        for group in (tree[1:], tree[:1]):
            for each in group:
                with suppress(psutil.NoSuchProcess):
                    each.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            while any(map(_alive, group)) and time.monotonic() < deadline:
                time.sleep(0.1)
            with suppress(psutil.NoSuchProcess):
                tree += process.children(recursive=True)  # a run that began meanwhile
    finally:
        for each in tree:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_until_healthy(server: psutil.Popen, url: str, folder: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        _check_running(server, "server", folder)
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise BertsmithError(f"Prefect's server did not start. See {folder}/server.log.")


def _check_running(process: psutil.Popen, name: str, folder: Path) -> None:
    if process.poll() is not None:
        lines = (folder / f"{name}.log").read_text(errors="replace").strip().splitlines()[-5:]
        raise BertsmithError("\n  ".join([f"Prefect's {name} ended. Its last lines:", *lines]))
