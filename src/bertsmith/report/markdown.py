"""Users' text, kept as text where Markdown is rendered."""

import html
import re

# The last three keep an address from becoming a link.
_MEANINGFUL = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.I)
_LIST_MARK = re.compile(r"^(\d*)([-+=.)])(?=\s|[-=]|$)")


def plain(text: object) -> str:
    line = _MEANINGFUL.sub(r"\\\g<0>", " ".join(str(text).split()))
    return html.escape(_LIST_MARK.sub(r"\1\\\2", line), quote=False)
