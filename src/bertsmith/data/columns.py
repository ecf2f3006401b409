"""Infer which columns hold the text and the label, and refuse if that is ambiguous."""

from collections.abc import Collection, Iterable

from pydantic import BaseModel

from bertsmith.data import column_names
from bertsmith.data.cells import parse_bool, parse_number
from bertsmith.data.column_values import (
    SAMPLE_ROWS,
    Samples,
    has_words,
    is_boolean,
    is_metadata,
    is_mostly_boolean,
    is_nested,
    is_prose,
    is_second_text,
    is_varied,
    mean_words,
    sample_columns,
    takes_both_values,
)
from bertsmith.data.table import Table, cell_text, unknown_shape_error
from bertsmith.errors import InputError, did_you_mean, format_list
from bertsmith.recipe.schema import Data, as_list


class Columns(BaseModel):
    text: list[str]
    text_pair: str | None = None
    # Several when each label has a column of its own.
    label: str | list[str] | None = None
    label_separator: str | None = None

    @property
    def names(self) -> list[str]:
        labels = self.label if isinstance(self.label, list) else [self.label]
        return [name for name in [*self.text, self.text_pair, *labels] if name is not None]


def find_column(table: Table, column: str | int, key: str) -> str:
    if isinstance(column, str) and column in table.columns:
        return _refuse_shared_name(table, column, key)
    names = list(table.columns)
    inexact = _match_names(names, ({column_names.normalize(str(column))},))
    if isinstance(column, str) and len(inexact) == 1:
        return _refuse_shared_name(table, inexact[0], key)
    if str(column).isdecimal() and int(column) < len(names):
        return names[int(column)]
    is_list = {part.strip() for part in str(column).split(",")} <= set(names)
    hint = f" For several, write [{column}]." if is_list else did_you_mean(str(column), names)
    raise InputError(
        f"{key}: {table.title} has no column {column!r}.{hint} "
        f"Its columns are {format_list(names, 20)}."
    )


def _refuse_shared_name(table: Table, name: str, key: str, inferred: bool = False) -> str:
    original = table.renamed.get(name)
    if original and (inferred or original == name):
        indices = [n for n, x in enumerate(table.columns) if table.renamed.get(x) == original]
        raise InputError(
            f"{table.title} has {'two' if len(indices) == 2 else len(indices)} columns named "
            f"{original!r}. Rename one, or set {key} to its index: {format_list(indices)}."
        )
    return name


def configured_columns(table: Table, data: Data, key: str) -> list[str]:
    """The columns that the recipe names under `data.KEY`."""
    return [find_column(table, column, f"data.{key}") for column in as_list(getattr(data, key))]


def choose_columns(
    table: Table,
    data: Data,
    like: Columns | None = None,
    labelled: bool = True,
    pairs: bool | None = None,
) -> Columns:
    """Those of the training file (`like`); else the recipe's; else what the rows show.

    `pairs` is whether the model reads two texts, if that is known.
    """
    if (
        like
        and set(like.names) <= table.columns.keys()
        and not any(map(table.renamed.get, like.names))
    ):
        return like
    text = configured_columns(table, data, "text")
    pair = configured_columns(table, data, "text_pair")
    label = configured_columns(table, data, "label") if labelled else []
    if both := set(label) & {*text, *pair}:
        raise InputError(
            f"The column {format_list(both)} cannot be both text and label. Name another."
        )
    if both := set(text) & set(pair):
        raise InputError(
            f"The column {format_list(both)} cannot be both texts of a pair. Name another."
        )
    # These may be in the training file alone.
    reserved = [data.group, data.time, *([] if labelled else [data.label])]
    taken = {*text, *pair, *label} | {
        name for index, name in enumerate(table.columns) if name in reserved or index in reserved
    }
    configured, texts_inferred = {*text, *pair, *label}, not (text or pair)
    if not text:
        text, second = _infer_text(table, sample_columns(table, taken), False if pair else pairs)
        pair = pair or second
    if pairs and not pair:
        pair = _infer_text(table, sample_columns(table, {*taken, *text}), False, "second text")[0]
    if labelled and not label:
        label = _infer_label(table, sample_columns(table, {*taken, *text, *pair}), bool(pair))
    for key, names in {"data.text": text, "data.text_pair": pair, "data.label": label}.items():
        for name in set(names) - configured:
            _refuse_shared_name(table, name, key, inferred=True)
    if labelled and texts_inferred and pairs is None:
        _warn_of_unread_text(table, {*taken, *text, *pair, *label})
    columns = Columns(text=text, text_pair=next(iter(pair), None))
    columns.label = label[0] if len(label) == 1 else label or None
    columns.label_separator = data.label_separator or (like and like.label_separator) or None
    return columns


def _warn_of_unread_text(table: Table, used: Collection[str]) -> None:
    """A second text may decide the label, as a passage does for a query."""
    samples, rows = sample_columns(table, used), min(len(table.row_numbers), SAMPLE_ROWS)
    others = [
        name
        for name, values in samples.items()
        if 2 * len(values) > rows
        and len(set(values)) > 2
        and is_prose(list(set(values)))
        and mean_words(values) > 5
    ]
    if others:
        table.warnings.append(
            f"the model will not read the text in {format_list(others, 3)}. If it should, pass "
            "--text-pair NAME, or join columns with --set data.text=[A,B]."
        )


def _infer_text(
    table: Table, samples: Samples, pairs: bool | None, role: str = "text"
) -> tuple[list[str], list[str]]:
    candidates = {
        name: values
        for name, values in samples.items()
        if column_names.normalize(name) not in column_names.LABEL_NAMES
        and not is_metadata(name, values)
    }
    # Where a few long texts spill over, the next columns are nearly empty.
    most_filled = max(map(len, candidates.values()), default=0)
    candidates = {name: x for name, x in candidates.items() if 5 * len(x) > most_filled}
    prose = [name for name, values in candidates.items() if is_prose(values)]
    # Names, places and short titles do not compete with real text.
    words = {name: mean_words(candidates[name]) for name in prose}
    most_words = max(words.values(), default=0)
    prose = [name for name in prose if words[name] > 3 or 3 * words[name] > most_words]
    for first, second in column_names.find_pairs(candidates) if pairs is not False else ():
        # One query against many candidates repeats its texts.
        both = [x in prose or is_second_text(candidates[x]) for x in (first, second)]
        # Columns such as sentence1_parse are derived from the pair, and no rivals of it.
        rivals = [name for name in prose if not name.startswith((first, second))]
        if all(both) and not rivals and any(is_prose([*{*candidates[x]}]) for x in (first, second)):
            return [first], [second]
    if pairs and len(prose) == 2:
        return prose[:1], prose[1:]
    if named := _match_names(samples, column_names.TEXT_GROUPS[:1]):
        return [_require_one(named, table, role)], []
    candidates = {name: x for name, x in candidates.items() if not is_nested(x) or name == "tokens"}
    varied = [name for name, x in candidates.items() if is_varied(x) and has_words(x)]
    sole_column = list(samples) if len(table.columns) == 1 else []
    found = prose or _match_names(candidates, column_names.TEXT_GROUPS) or varied or sole_column
    if all(is_nested(samples[x]) for x in found) and (nested := _nested_columns(samples)):
        raise unknown_shape_error(
            table.title, f"{format_list(nested)} holds objects, and no column is text"
        )
    return [_require_one(found, table, role)], []


def _infer_label(table: Table, samples: Samples, pair: bool) -> list[str]:
    if added := column_names.sheet_columns(table.columns):
        samples = _without_sheet_columns(table, samples, added)
    if "a folder of text files" in table.read_as and "label" not in table.columns:
        samples = {}  # the files' names are no labels
    if not samples:
        hint = "Add one, or pass --objective masked_lm to pre-train on plain text."
        if len(table.columns) == 1 and (mark := _possible_separator(table)):
            hint = f"If {mark!r} separates its fields, set data.separator. {hint}"
        seen = f"it has no column for the label, only {format_list(table.columns)}"
        raise unknown_shape_error(table.title, seen, hint)
    if named := _match_names(samples, column_names.LABEL_GROUPS):
        return [_require_one(named, table, "label")]
    candidates = {name: x for name, x in samples.items() if not is_metadata(name, x)}
    if flags := _infer_flags(table, samples, candidates):
        return flags
    binary = [name for name, x in candidates.items() if is_mostly_boolean(x)]
    most_filled = max(map(len, candidates.values()), default=0)
    candidates = {
        name: x for name, x in candidates.items() if len(set(x)) > 1 and 4 * len(x) > most_filled
    }
    repeating = [name for name, x in candidates.items() if len(set(x)) <= max(2, len(x) / 2)]
    scores = _match_names(candidates, (column_names.SCORE_NAMES,))
    if pair and len(scores) == 1:
        # One other candidate could be the label. Several describe the pairs' origin.
        others = [name for name in repeating if name not in scores]
        return [_require_one(scores + others if len(others) == 1 else scores, table, "label")]
    numbers = [name for name, x in candidates.items() if parse_number(x[0].replace(",", "."))]
    hint = "; or all as labels of their own, with --set data.label=[A,B]" * (len(binary) > 1)
    rest = list(candidates) if len(candidates) == 1 else scores or numbers
    # Numbers that never repeat, beside annotations that are not understood, are rather ids.
    if not (repeating or scores) and (nested := _nested_columns(samples)):
        seen = f"{format_list(nested)} holds objects that are neither labels nor spans"
        raise unknown_shape_error(
            table.title, seen, "If another column is the label, pass --label."
        )
    return [_require_one(repeating or rest, table, "label", hint)]


def _without_sheet_columns(table: Table, samples: Samples, added: dict[str, str]) -> Samples:
    """A model's suggestions must never pass for labels. The label's column is just before them."""
    names = list(table.columns)
    label = names[names.index(added["suggested"]) - 1]
    if not "".join(map(cell_text, table.columns[label])).strip():
        raise InputError(f"{table.title} has no labels yet: {label!r} is empty. Fill it in.")
    return {name: x for name, x in samples.items() if name not in added.values()}


def _infer_flags(table: Table, samples: Samples, candidates: Samples) -> list[str]:
    """The boolean columns, if they are a label each."""
    flags = [name for name, x in samples.items() if is_boolean(x)]
    others = {name: x for name, x in candidates.items() if name not in flags}
    # `aid` or `wait_time` is no id or date if it holds both booleans, beside other such columns.
    named = [name for name in flags if name in candidates]
    if len(named) > 2 or all(map(is_varied, others.values())):
        named = [x for x in flags if x in candidates or takes_both_values(table.columns[x])]
    rows = zip(*(table.columns[name] for name in named), strict=True)
    one_hot = len(named) == 2 and all(parse_bool(a) != parse_bool(b) for a, b in rows)
    is_group = len(named) == 2 and column_names.strip_group(named) != named
    if not (one_hot or is_group or len(named) > 2):
        return []
    if rivals := [name for name, x in others.items() if 1 < len(set(x)) <= len(x) / 5]:
        table.warnings.append(
            f"the labels are the boolean columns, and not {format_list(rivals, 5)}. To change "
            "that, pass --label NAME or --set data.label=[A,B]."
        )
    return named


def find_flag_columns(table: Table, names: Iterable[str]) -> list[str]:
    """Those of these columns that could be labels of their own."""
    samples = sample_columns(table, table.columns.keys() - set(names))
    return [name for name, values in samples.items() if is_boolean(values)]


def _nested_columns(samples: Samples) -> list[str]:
    return [name for name, values in samples.items() if is_nested(values)]


def _possible_separator(table: Table) -> str | None:
    """A mark that every row of a one-column table has."""
    [cells] = table.columns.values()
    lines = list(map(cell_text, cells[:200]))
    return next((x for x in "^~:#=@\x01\x1f" if all(x in line for line in lines)), None)


def _match_names(candidates: Collection[str], groups: tuple[set[str], ...]) -> list[str]:
    """The candidates in the first group that has any."""
    matches = ([x for x in candidates if column_names.normalize(x) in group] for group in groups)
    return next(filter(None, matches), [])


def _require_one(candidates: list[str], table: Table, role: str, hint: str = "") -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = f"none of the columns {format_list(table.columns, 20)} is clearly the {role}"
    if candidates:
        problem = f"the {role} could be any of {format_list(candidates)}"
    flag = "--text-pair NAME" if role == "second text" else f"--{role} NAME"
    if role == "text" and candidates:
        hint = "; add a second with --text-pair NAME, or join with --set data.text=[A,B]"
    raise InputError(f"In {table.title}, {problem}. Name it with {flag}{hint}.")
