"""SQuAD's official scoring rules."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def score_answer(given: str, answers: Sequence[str]) -> tuple[float, float]:
    """(F1, exact match) against the best of the accepted answers. None means unanswerable."""
    words = _words(given)
    accepted = [expected for answer in answers if (expected := _words(answer))] or [[]]
    return max(_f1(words, expected) for expected in accepted), float(words in accepted)


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _f1(given: list[str], expected: list[str]) -> float:
    if not given or not expected:
        return float(given == expected)
    return 2 * (Counter(given) & Counter(expected)).total() / (len(given) + len(expected))
