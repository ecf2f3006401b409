"""`bertsmith doctor`: run every check, and print them all."""

import os
import signal
from collections.abc import Sequence
from dataclasses import asdict

from bertsmith.cli.flags import print_result
from bertsmith.cli.recipes import build_recipe
from bertsmith.doctor import check_machine, check_store, describe_versions, run_check
from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.base import get_pool
from bertsmith.recipe.schema import NO_DATA
from bertsmith.store import Store


def doctor(pool_name: str | None, settings: Sequence[str], as_json: bool) -> None:
    if other := [text for text in settings if not text.startswith(("compute.", "train.engine="))]:
        raise InputError(f"--set takes train.engine and keys under compute here, not {other[0]!r}.")
    flags = {"compute.pool": pool_name and get_pool(pool_name).name}
    recipe = build_recipe(NO_DATA, flags, settings)
    pool = get_pool(recipe.compute.pool)
    store = Store()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bertsmith.orchestration.doctor import check_pool, check_server, check_settings
    from bertsmith.orchestration.server import use_running_up

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with use_running_up():
        if pool.is_local:
            checks = [*check_machine(store, recipe), *check_server(pool)]
        else:
            checks = [run_check("versions", describe_versions), check_store(store)]
            server, *workers = check_server(pool)
            checks += [server, check_settings(store, recipe), *workers] if workers else [server]
            if all(check.status == "ok" for check in checks):
                checks += check_pool(store, recipe)

    width = max(len(check.name) for check in checks)
    lines = [f"{x.status:<11}  {x.name:<{width}}  {x.detail}" for x in checks]
    print_result({"checks": [asdict(check) for check in checks]}, lines, as_json)
    if failed := [check.name for check in checks if check.status == "failed"]:
        raise BertsmithError(f"Failed: {'; '.join(failed)}.")
