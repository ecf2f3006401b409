"""What columns are usually called. A name only breaks ties: the values decide in any language."""

import re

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


def is_pair(first: str, second: str) -> bool:
    """Such as `sentence1` and `sentence2`, or `#1 String` and `#2 String`, in any language."""
    first, second = normalize(first), normalize(second)
    partners = {re.sub(r"1", "2", first), re.sub(r"(?<![a-z])a$", "b", first)} - {first}
    return (second in partners and not first.isdecimal()) or (first, second) in _PAIR_NAMES
