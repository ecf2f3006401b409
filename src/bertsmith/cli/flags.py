"""Types of flags that every group of commands uses, and the output that --json selects."""

import json
from typing import Annotated

from cyclopts import Parameter

from bertsmith.cli import terminal

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Repeated = Annotated[list[str] | None, Parameter(negative="", json_list=False)]
Overrides = Annotated[Repeated, Parameter(name="--set")]
Json = Annotated[Flag, Parameter(help="Print one JSON document.")]


def print_result(document: object, lines: list[str], as_json: bool) -> None:
    terminal.out(json.dumps(document, indent=2) if as_json else "\n".join(lines))
