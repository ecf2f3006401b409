"""Flags that several commands share, each declared once with its help."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from bertsmith.cli import terminal
from bertsmith.components import OBJECTIVES, POOLS


def help_choices(summary: str, names: Iterable[str]) -> Parameter:
    """Help that lists a registry's names. The recipe validates the value, as it does for --set."""
    return Parameter(help=f"{summary}: {', '.join(names)}.")


Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Repeated = Annotated[list[str] | None, Parameter(negative="", json_list=False)]
Overrides = Annotated[Repeated, Parameter(name="--set")]
Json = Annotated[Flag, Parameter(help="Print one JSON document.")]
TextColumn = Annotated[str | None, Parameter(help="The text column, by name or 0-based index.")]
LabelColumn = Annotated[str | None, Parameter(help="The label column, by name or 0-based index.")]
Source = Annotated[
    str, Parameter(help="A YAML recipe, a ready recipe's name, or a file of labelled text.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """A command's docstring can give one of these its own help, as `flags.output: ...`.

    Args:
        model: The base model: a hub id, a folder, a gs:// folder or models:/NAME.
        validation: Data for selecting the best checkpoint. By default 10% of the training data.
        test: Data for the final scores.
        epochs: The number of epochs. By default chosen from the data's size.
        output: A folder or gs:// prefix that gets a copy of the model, exports and report.
        small: A quick local test run: a tiny BERT on a few hundred rows.
        overrides: Any recipe key, such as --set train.learning_rate=5e-5. May be repeated.
    """

    model: str | None = None
    objective: Annotated[str | None, help_choices("The task, usually inferred", OBJECTIVES)] = None
    validation: str | None = None
    test: str | None = None
    text: TextColumn = None
    label: LabelColumn = None
    epochs: float | None = None
    pool: Annotated[str | None, help_choices("Where training runs", POOLS)] = None
    output: str | None = None
    small: Flag = False
    overrides: Overrides = None
    json: Json = False

    def by_recipe_key(self) -> dict[str, object]:
        return {
            "model": self.model,
            "objective": self.objective,
            "data.validation": self.validation,
            "data.test": self.test,
            "data.text": self.text,
            "data.label": self.label,
            "train.epochs": self.epochs,
            "compute.pool": self.pool,
            "output": self.output,
        }


@dataclass(frozen=True, kw_only=True)
class InspectFlags(TrainingFlags):
    # Accepted but unused, so that `inspect` can replace `train` in any command line.
    epochs: Annotated[float | None, Parameter(show=False)] = None
    pool: Annotated[str | None, Parameter(show=False)] = None
    output: Annotated[str | None, Parameter(show=False)] = None


def print_result(document: object, lines: list[str], as_json: bool) -> None:
    terminal.out(json.dumps(document, indent=2) if as_json else "\n".join(lines))
