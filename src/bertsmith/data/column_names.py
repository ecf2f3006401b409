"""What columns are usually called. A name only breaks ties: the values decide in any language."""

import re
from collections.abc import Collection, Sequence

# Earlier groups win over later ones. Two names from one group are ambiguous.
TEXT_GROUPS = (
    {"text"},
    {"sentence", "review", "message", "utterance", "tweet", "comment"},
    set("texte texto testo tekst текст metin 文本 内容 テキスト 本文 텍스트 النص".split()),  # noqa: SIM905
)
LABEL_GROUPS = (
    {"label", "labels"},
    {"class", "category", "intent", "target", "sentiment"},
    set(
        """gold_label polarity categories tags étiquette catégorie classe etiqueta categoría
        categoria clase rótulo etichetta kategorie klasse kategoria etykieta kategori etiket метка
        категория класс 标签 类别 分类 ラベル カテゴリ 레이블 라벨 التصنيف""".split()  # noqa: SIM905
    ),
)
SCORE_NAMES = {"score", "similarity", "similarity_score", "relatedness_score", "rating", "price"}
TOKEN_NAMES = {"word", "token", "tag", "lemma"}
TEXT_NAMES = set().union(*TEXT_GROUPS)
LABEL_NAMES = set().union(*LABEL_GROUPS)
QUESTION_NAMES = ("question", "question_text", "query", "frage", "pregunta", "вопрос", "问题")
PASSAGE_NAMES = ("context", "passage", "paragraph", "document", "text", "kontext", "contexto")
ANSWER_NAMES = ("answers", "answer", "answer_text", "answers.text", "antwort", "respuesta", "label")
START_NAMES = ("answer_start", "answers.answer_start", "start", "start_position", "answer_starts")
_PAIR_NAMES = {
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
    ("anchor", "positive"),
}
_ID_NAME = re.compile(
    r"(?i:(.*[\s_#.-])?(id|idx|index|uuid|guid|url|date|time|timestamp)\d?|__.*__|unnamed: \d+)"
    r"|.*[a-z](Id|ID)|(?i:[a-z]id\d?|nr\.?|no\.?|#|№|编号|序号|год|year)"
)


def normalize(name: str) -> str:
    return name.strip().casefold()


def is_id(name: str) -> bool:
    stem = re.sub(r"[\s_.-]?(id|idx|index)$", "", normalize(name))
    return bool(_ID_NAME.fullmatch(name.strip())) and stem not in LABEL_NAMES


def find_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """Such as `sentence1` and `sentence2`, or `#1 String` and `#2 String`, in any language."""
    present, pairs = {normalize(name): name for name in names}, []
    for first, name in present.items():
        numbered = {first.replace("1", "2"), re.sub(r"(?<![a-z])a$", "b", first)} - {first}
        partners = {b for a, b in _PAIR_NAMES if a == first}
        partners |= set() if first.isdecimal() else numbered
        pairs += [(name, present[second]) for second in sorted(partners & present.keys())]
    return pairs


def strip_group(names: Sequence[str]) -> list[str]:
    """`cats.billing` and `cats.fault` are the keys `billing` and `fault` of one object."""
    groups = {name.partition(".")[0] for name in names}
    keys = [name.partition(".")[2] for name in names]
    is_group = len(groups) == 1 and min(groups).isidentifier() and not all(map(str.isdecimal, keys))
    return keys if is_group and all(keys) else list(names)


def sheet_columns(names: Collection[str]) -> dict[str, str]:
    """The columns that `bertsmith labels` added to a spreadsheet, or none for any other table.

    Where the data's own text or label has such a name, the sheet's ends in an underscore.
    """
    added = {x: f"{x}_" if f"{x}_" in names else x for x in ("row", "suggested", "score")}
    return added if all(name in names for name in added.values()) else {}
