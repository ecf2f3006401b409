"""Read named entities, from tagged tokens or from spans of characters."""

import re
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise, repeat
from typing import Any

from bertsmith.data import column_names
from bertsmith.data.cells import parse_literal, parse_number
from bertsmith.data.columns import Columns, choose_columns, configured_columns
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.data.tags import PREFIXED_TAG, decode_tags
from bertsmith.errors import InputError, format_list
from bertsmith.objectives.dataset import EMPTY_TEXT, Parsed
from bertsmith.objectives.examples import Example, Span
from bertsmith.objectives.label_columns import declared_classes
from bertsmith.recipe import Data

# Thai, Lao, Burmese, Khmer, kana, Chinese and Korean: a name may end within a run of these.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")
_SAMPLE_ROWS = 300
_STARTS, _ENDS = ("start", "start_offset", "begin"), ("end", "end_offset")
_TYPES = ("label", "labels", "type", "entity", "entity_group", "tag")
_SPAN_KEYS = _STARTS, _ENDS, _TYPES
_OFFSET_PAIRS = ("span", "offset", "offsets", "position")
_SECOND_TAG = re.compile(r"[,;|+/ ]([BIESLU]-\w|O$)")
_SENTENCE = re.compile(r"(?i)sent|doc|satz|phrase")
_DOCUMENT = re.compile(r"(?i)doc")

# As a file gives it: start, end, type, and the quoted text if there is any.
RawSpan = tuple[int, int, str, str | None]


def _group_into_sentences(table: Table, data: Data) -> None:
    """A table with a token in each row becomes one with a sentence in each."""
    texts = {name: list(map(cell_text, x[:2000])) for name, x in table.columns.items()}
    tags = [name for name, values in texts.items() if "O" in values and _are_tags(values)]
    words = [
        name
        for name, values in texts.items()
        if name not in tags and not _SENTENCE.search(name) and not all(map(str.isdecimal, values))
    ]
    if not (tags and words):
        return
    head = texts[words[0]][:50]
    # A few tokens may hold a space, as "New York" does.
    if 5 * sum(" " in cell.strip() for cell in head) > len(head):
        return
    tag = next(iter(configured_columns(table, data, "label")), tags[-1])
    word = next(iter(configured_columns(table, data, "text")), words[0])
    key = next((x for x in table.columns if _SENTENCE.search(x) or column_names.is_id(x)), None)
    sentence_ids = map(cell_text, table.columns[key]) if key else repeat("")
    # Some files number only a sentence's first token.
    filled = accumulate(sentence_ids, lambda previous, own: own or previous)
    gaps = accumulate((b - a > 1 for a, b in pairwise(table.row_numbers)), initial=0)
    # An empty row ends a sentence, unless the sentences are numbered.
    is_numbered = key and _SENTENCE.search(key) and not _DOCUMENT.search(key)
    sentences = list(zip(filled, repeat(0) if is_numbered else gaps, strict=False))
    runs = [list(run) for _, run in groupby(range(len(sentences)), sentences.__getitem__)]
    tokens = [[cell_text(table.columns[word][at]).strip() for at in run] for run in runs]
    tagged = [[table.columns[tag][at] for at in run] for run in runs]
    table.columns, table.is_token_tagged = {word: tokens, tag: tagged}, True
    table.row_numbers = [table.row_numbers[run[0]] for run in runs]
    table.read_as.append("a token a row")


def find_entity_columns(table: Table, data: Data) -> Columns | None:
    """None when no column holds spans, or tags that match a column of tokens."""
    if not table.is_token_tagged:
        _group_into_sentences(table, data)
    if table.is_token_tagged:
        tokens, tags = table.columns
        return Columns(text=[tokens], label=tags)
    step = max(1, len(table.row_numbers) // _SAMPLE_ROWS)
    cells = {name: values[::step] for name, values in table.columns.items()}
    labels = configured_columns(table, data, "label") or list(cells)
    if spans := [name for name in labels if any(map(_spans, table.columns[name][:5000]))]:
        label = _choose_entity_column(spans, table)
        with_label = data.model_copy(update={"label": label})
        texts = choose_columns(table, with_label, labelled=False, pairs=False).text
        return Columns(text=texts, label=label)
    tagged = {}
    for label in (name for name in labels if _holds_tags(cells[name])):
        tokens_first = sorted(cells, key=lambda name: name != "tokens")
        for text in configured_columns(table, data, "text") or tokens_first:
            if text != label and _match_tags(cells[text], cells[label]):
                tagged[label] = text
                break
    if not tagged:
        return None
    label = _choose_entity_column(list(tagged), table)
    return Columns(text=[tagged[label]], label=label)


def parse_entities(table: Table, columns: Columns, data: Data) -> list[Parsed]:
    texts, labels = table.columns[columns.text[0]], table.columns[str(columns.label)]
    has_spans = any(map(_spans, labels))
    # Label Studio leaves the key out where a text has no entities.
    empty_is_none = any("Label Studio" in part for part in table.read_as) and [] not in labels
    declared = declared_classes(table, columns.label, data)
    rows: list[Parsed] = []
    for row, text, cell in zip(table.row_numbers, texts, labels, strict=True):
        try:
            if not cell_text(cell).strip() and not empty_is_none:
                raise UnusableRowError("no annotation")
            if has_spans:
                example = _from_spans(cell_text(text), cell)
            else:
                tags = [_tag(x, declared, table, row) for x in _items(cell, tags=True)]
                example = _from_tags(list(map(cell_text, _items(text))), tags)
            rows.append(example if example["text"].strip() else EMPTY_TEXT)
        except UnusableRowError as reason:
            rows.append(reason.with_traceback(None))
    usable = [(n, x) for n, x in zip(table.row_numbers, rows, strict=True) if isinstance(x, dict)]
    table.warnings += _misaligned_spans(usable) if has_spans else []
    if overlapping := [row for row, example in usable if _drop_overlaps(example)]:
        table.warnings.append(
            f"entities overlap in {len(overlapping):,} rows (row {format_list(overlapping, 5)}). "
            "A word has one tag, so only the longer of two is kept."
        )
    return rows


def _misaligned_spans(rows: Sequence[tuple[int, Example]]) -> list[str]:
    """The model tags whole words, so it can never get such an entity right."""

    def splits_a_word(text: str, *offsets: int) -> bool:
        pairs = (text[at - 1 : at + 1] for at in offsets if 0 < at < len(text))
        return any(pair.isalnum() and not UNSPACED.search(pair) for pair in pairs)

    spans = [(n, x["text"], y["start"], y["end"]) for n, x in rows for y in x["entities"]]
    if not (wrong := [span for span in spans if splits_a_word(*span[1:])]):
        return []
    causes = {
        (0, 1): "Each `end` seems to be the last character: add 1 to it.",
        (-1, -1): "The offsets seem to count from 1, and must count from 0.",
        (-1, 0): "The offsets seem to count from 1, and must count from 0.",
    }
    fix = "Check that offsets count characters from 0, with `end` just past the last one."
    for (left, right), cause in reversed(causes.items()):
        mended = sum(not splits_a_word(text, a + left, b + right) for _, text, a, b in wrong)
        fix = cause if mended > 0.8 * len(wrong) > 0.4 * len(spans) else fix
    row, text, start, end = wrong[0]
    return [
        f"{len(wrong):,} of {len(spans):,} entities start or end inside a word, such as "
        f"{text[start:end]!r:.60} in row {row}, and will be scored as wrong. {fix}"
    ]


def parse_spans(text: str, cell: Any) -> list[Span]:
    return _from_spans(text, cell)["entities"] if _spans(cell) else []


def _choose_entity_column(candidates: list[str], table: Table) -> str:
    for pattern in (r"(?i)\bner|_ner|entit", r"(?i)^(labels?|tags?|spans)$", ""):
        if len(found := [name for name in candidates if re.search(pattern, name)]) == 1:
            return found[0]
    raise InputError(
        f"In {table.title}, the entities could be in any of {format_list(candidates)}. Name one "
        "with --label NAME."
    )


def _items(cell: Any, tags: bool = False) -> list[Any]:
    value = parse_literal(cell)
    if isinstance(value, list):
        return value
    return (cell_text(value).replace(",", " ") if tags else cell_text(value)).split()


def _are_tags(values: Sequence[str]) -> bool:
    prefixed = sum(bool(PREFIXED_TAG.fullmatch(value)) for value in values)
    outside = values.count("O")
    return 2 * outside > len(values) or (prefixed > 0 and prefixed + outside >= 0.95 * len(values))


def _holds_tags(cells: Sequence[Any]) -> bool:
    if not any(len(_items(cell, tags=True)) > 1 for cell in cells[:50] if len(cell_text(cell)) > 2):
        return False
    items = [item for cell in cells for item in _items(cell, tags=True)]
    return all(type(item) is int for item in items) or _are_tags(list(map(cell_text, items)))


def _match_tags(texts: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Whether most of these texts have a token for each of their tags."""
    tags = [_items(cell, tags=True) for cell in labels]
    # Any two numbers match a name of two words, so numbers need a real list of tokens.
    has_token_lists = any(isinstance(parse_literal(cell), list) for cell in texts)
    if not (has_token_lists or any("O" in row for row in tags)) or _holds_tags(texts):
        return False
    matching = sum(len(_items(text)) == len(row) for text, row in zip(texts, tags, strict=True))
    return matching >= 0.8 * len(tags)


def _tag(item: Any, declared: Sequence[str], table: Table, row: int) -> str:
    if type(item) is not int:
        tag = cell_text(item).strip()
        if _SECOND_TAG.search(tag):
            raise InputError(
                f"{table.title}, row {row}: a token has several tags, {tag!r:.60}, and the model "
                "gives one. Keep one of them, or train a model for each layer of entities."
            )
        return tag
    if not 0 <= item < len(declared):
        raise InputError(
            f"{table.title}, row {row}: the tag {item} is a number with no name. List the tags in "
            "order with --set data.label_names=[O,B-PER,I-PER]."
        )
    return declared[item]


def _from_tags(tokens: list[str], tags: list[str]) -> Example:
    if len(tokens) != len(tags):
        raise UnusableRowError("more or fewer tags than tokens")
    tokens = [token or " " for token in tokens]
    starts = list(accumulate((len(token) + 1 for token in tokens), initial=0))
    words = [[start, following - 1] for start, following in pairwise(starts)]
    entities: list[Span] = [
        {"start": words[first][0], "end": words[last][1], "label": name}
        for first, last, name in decode_tags(tags)
    ]
    return {"text": " ".join(tokens), "words": words, "entities": entities}


def _spans(cell: Any) -> list[RawSpan] | None:
    value = parse_literal(cell)
    if isinstance(value, dict):
        value = value.get("entities")
    spans = list(map(_span, value)) if isinstance(value, list) else [None]
    return None if None in spans else [span for span in spans if span]


def _span(item: Any) -> RawSpan | None:
    text = None
    if isinstance(item, dict):
        text = item.get("text")
        pairs = (item[key] for key in _OFFSET_PAIRS if isinstance(item.get(key), list))
        for offsets in (pair for pair in pairs if len(pair) == 2):
            item = {"start": offsets[0], "end": offsets[1], **item}
        # Arrow gives every object of a column the same keys, with None for those that it lacks.
        item = [next((item[k] for k in x if item.get(k) is not None), None) for x in _SPAN_KEYS]
    if not isinstance(item, list | tuple) or len(item) < 3:
        return None
    start, end = parse_number(item[0]), parse_number(item[1])
    label = item[2][0] if isinstance(item[2], list) and item[2] else item[2]
    if start is None or end is None or not isinstance(label, str | int):
        return None
    return int(start), int(end), str(label), text if isinstance(text, str) else None


def _from_spans(text: str, cell: Any) -> Example:
    spans = _spans(cell) if cell_text(cell).strip() else []
    if spans is None:
        raise UnusableRowError("entities that are not spans")
    entities: list[Span] = []
    for start, end, label, quoted in _to_character_offsets(text, spans):
        if quoted and text[start:end].strip() != quoted.strip():
            found = [match.start() for match in re.finditer(re.escape(quoted), text)]
            start = min((abs(at - start), at) for at in found)[1] if found else -1
            end = start + len(quoted)
        if not 0 <= start < end <= len(text) or text[start:end].isspace():
            raise UnusableRowError("an entity that is not in its text")
        inner = text[start:end]  # a selection by mouse often includes a space
        start, end = end - len(inner.lstrip()), start + len(inner.rstrip())
        entities.append({"start": start, "end": end, "label": label})
    return {"text": text, "words": [], "entities": entities}


def _to_character_offsets(text: str, spans: list[RawSpan]) -> list[RawSpan]:
    """Browser tools count UTF-16 units, two for an emoji. Word boundaries show which is meant."""
    if not spans or max(text, default="") <= "\uffff":
        return spans
    units = accumulate((1 + (character > "\uffff") for character in text), initial=0)
    index_of = {unit: at for at, unit in enumerate(units)}
    converted = [(index_of.get(x[0], -1), index_of.get(x[1], -1), *x[2:]) for x in spans]
    words = [match.span() for match in re.finditer(r"\w+", text)]
    starts, ends = {a for a, _ in words}, {b for _, b in words}

    def aligned(candidates: list[RawSpan]) -> int:
        return sum((a in starts) + (b in ends) - 2 * (b > len(text)) for a, b, *_ in candidates)

    return converted if aligned(converted) > aligned(spans) else spans


def _drop_overlaps(example: Example) -> bool:
    entities = sorted(example["entities"], key=lambda x: x["start"])
    if all(a["end"] <= b["start"] for a, b in pairwise(entities)):
        example["entities"] = entities
        return False
    kept: list[Span] = []
    for entity in sorted(entities, key=lambda x: x["start"] - x["end"]):
        if all(entity["end"] <= x["start"] or x["end"] <= entity["start"] for x in kept):
            kept.append(entity)
    example["entities"] = sorted(kept, key=lambda x: x["start"])
    return True
