"""Join the files of one split by column name, and name the columns in which they differ."""

from collections.abc import Collection

from bertsmith.data.column_names import normalize
from bertsmith.data.columns import Columns, find_flag_columns
from bertsmith.data.table import Table
from bertsmith.errors import InputError, format_list
from bertsmith.recipe import Data
from bertsmith.recipe.tables import SPLITS


def align_columns(
    table: Table, first_title: str, first_names: Collection[str], used: Columns, data: Data
) -> None:
    """Give a later file's columns the first file's spellings. `used` are those of the first."""
    spellings = {normalize(x): x for x in first_names if x not in table.columns}
    names = {x: x if x in first_names else spellings.pop(normalize(x), x) for x in table.columns}
    table.columns = {names[name]: cells for name, cells in table.columns.items()}
    table.class_names = {names.get(name, name): x for name, x in table.class_names.items()}
    missing = [name for name in first_names if name not in table.columns]
    extra = [name for name in table.columns if name not in first_names]
    differences = [f"lacks {format_list(missing)}"] * bool(missing)
    differences += [f"has {format_list(extra)}"] * bool(extra)
    if not differences:
        return
    seen = f"{' and '.join(differences)}, unlike {first_title}"
    lacks_used, has_flags = not set(used.names).isdisjoint(missing), isinstance(used.label, list)
    if has_flags and (lacks_used or (data.label is None and find_flag_columns(table, extra))):
        raise InputError(
            f"{table.title} {seen}. Each label needs its column in every source, since a missing "
            "one could mean no or not labelled. Add it, or pass --set data.label=[A,B]."
        )
    # The files of a glob may each be inferred on their own.
    if lacks_used and any(isinstance(getattr(data, split), list) for split in SPLITS):
        raise InputError(f"{table.title} {seen}. Sources are joined by column name: rename them.")
    table.warnings.append(f"it {seen}{', so its columns are inferred anew' * lacks_used}.")
