"""List a folder's files as its owner sees them."""

import os
import re
from pathlib import Path

from bertsmith.errors import InputError

SYSTEM_FILE = re.compile(r"(^|/)(\.[^/.]|__MACOSX/|Thumbs\.db$|desktop\.ini$)")


def walk_files(folder: Path) -> dict[str, Path]:
    """By relative name, sorted. Links are followed, and system files are left out."""
    files = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link to a folder above it would never end.
        above = {os.path.realpath(x) for x in Path(parent, "_").parents}
        folders[:] = [x for x in folders if os.path.realpath(Path(parent, x)) not in above]
        for path in (Path(parent, name) for name in names):
            if SYSTEM_FILE.search(name := path.relative_to(folder).as_posix()):
                continue
            if not path.exists():
                raise InputError(f"{path} is a link to nothing. Fix it or remove it.")
            if path.is_file():
                files[name] = path
    return dict(sorted(files.items()))
