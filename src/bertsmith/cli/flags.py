"""Flags that several commands share."""

import json
from typing import Annotated, Any

from cyclopts import Parameter

from bertsmith.cli import terminal

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Repeated = Annotated[list[str] | None, Parameter(negative="", json_list=False)]
Settings = Annotated[list[str] | None, Parameter(name="--set", negative="", json_list=False)]


def print_result(document: Any, lines: list[str], as_json: bool) -> None:
    terminal.out(json.dumps(document, indent=2) if as_json else "\n".join(lines))
