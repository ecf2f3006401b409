"""Python's CSV parser, with room for long fields.

`csv.field_size_limit` would change the limit for the whole process. It is the state of the `_csv`
module, so a private instance of that module has its own.
"""

from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

from bertsmith.data.limits import MAX_FIELD_CHARS

if TYPE_CHECKING:
    from csv import Error, reader
else:
    _spec = find_spec("_csv")
    _private = module_from_spec(_spec)
    _spec.loader.exec_module(_private)
    _private.field_size_limit(MAX_FIELD_CHARS)
    Error, reader = _private.Error, _private.reader

__all__ = ["Error", "reader"]
