"""bertsmith.json: what prediction needs to know besides the weights and the tokenizer."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from bertsmith.errors import InputError
from bertsmith.store.folder import Folder

SETTINGS_FILE = "bertsmith.json"
FORMAT_VERSION = 1


class Settings(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    objective: str
    max_length: int
    # Only for objectives that slide a window over long text.
    stride: int | None = None
    # In the order of the head's outputs.
    labels: tuple[str, ...] = ()
    # Whether the model reads two texts. None when that is not known, as for the hub's models.
    pairs: bool | None = None
    # A question gets no answer when "none" outscores the best span by more than this. None: never.
    null_threshold: float | None = None

    def write(self, folder: Path) -> None:
        (folder / SETTINGS_FILE).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


def read_settings(folder: Path) -> Settings | None:
    if not (folder / SETTINGS_FILE).exists():
        return None
    try:
        return Settings.model_validate(Folder(str(folder)).read_json(SETTINGS_FILE, FORMAT_VERSION))
    except ValidationError as error:
        raise InputError(f"{folder / SETTINGS_FILE} is damaged. Copy the model again.") from error
