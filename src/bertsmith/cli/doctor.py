"""`bertsmith doctor`: run every check, and print them all."""

import json
import os
import signal
from collections.abc import Sequence

from bertsmith.cli import terminal
from bertsmith.cli.recipes import recipe_from
from bertsmith.doctor import attempt, check_machine, check_store, versions
from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.base import kind_named
from bertsmith.recipe.schema import NO_DATA
from bertsmith.store import Store


def doctor(pool: str | None, settings: Sequence[str], as_json: bool) -> None:
    if other := [text for text in settings if not text.startswith(("compute.", "train.engine="))]:
        raise InputError(f"--set takes train.engine and keys under compute here, not {other[0]!r}.")
    flags = {"compute.pool": pool and kind_named(pool).word}
    recipe = recipe_from(NO_DATA, flags, settings)
    try:
        store = Store()
    except InputError as error:
        raise InputError(f"BERTSMITH_STORE: {error}") from None
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bertsmith.orchestration.doctor import check_pool, check_server, check_settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if recipe.compute.pool == "local":
        checks = [*check_machine(store, recipe), *check_server("local")]
    else:
        checks = [attempt("versions", versions), check_store(store)]
        server, *workers = check_server(recipe.compute.pool)
        checks += [server, check_settings(store, recipe), *workers] if workers else [server]
        if all(check.status == "ok" for check in checks):
            checks += check_pool(store, recipe)

    if as_json:
        terminal.out(json.dumps({"checks": [check.model_dump() for check in checks]}, indent=2))
    else:
        width = max(len(check.name) for check in checks)
        terminal.out("\n".join(f"{x.status:<11}  {x.name:<{width}}  {x.detail}" for x in checks))
    if failed := [check.name for check in checks if check.status == "failed"]:
        raise BertsmithError(f"Failed: {'; '.join(failed)}.")
