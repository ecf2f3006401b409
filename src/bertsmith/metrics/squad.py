"""SQuAD's official scoring rules."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def score_answer(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """(F1, exact match) against the best of the accepted answers. With none, it is unanswerable."""
    words = _normalized_words(predicted)
    accepted = [expected for answer in answers if (expected := _normalized_words(answer))] or [[]]
    return max(_f1(words, expected) for expected in accepted), float(words in accepted)


def _normalized_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _f1(predicted: list[str], expected: list[str]) -> float:
    if not predicted or not expected:
        return float(predicted == expected)
    return 2 * (Counter(predicted) & Counter(expected)).total() / (len(predicted) + len(expected))
