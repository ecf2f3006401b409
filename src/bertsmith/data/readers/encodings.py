"""Tell which legacy encoding a file is in.

charset-normalizer often takes one Latin or East Asian code page for another. So those are judged
here, by whether their letters belong to one language, and it is asked about the other scripts.
"""

import re
from collections import Counter
from contextlib import suppress

_WESTERN = ("àâæçéèêëîïôœùûü", "äöüßé", "áéíóúüñ", "áâãàçéêíóôõú", "àèéìòù", "åäöæøé", "áðéíóúýþæö")
_CENTRAL = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíľĺňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž")
# The likelier first.
_ALPHABETS = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859-2": _CENTRAL,
    "cp1254": ("çğıöşüâîİ",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
    "mac-roman": _WESTERN,
    "cp850": _WESTERN,
}
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8_r", "cp866"]
# The codes of kana, of everyday Hangul and of everyday Chinese, and their least share of a text.
_EAST_ASIAN = (
    ("cp932", (b"\x82\x9f", b"\x83\x96"), 0.25),
    ("cp949", (b"\xb0\xa1", b"\xc8\xfe"), 0.95),
    ("gb18030", (b"\xb0\xa1", b"\xd7\xf9"), 0.9),
    ("cp950", (b"\xa4\x40", b"\xc6\x7e"), 0.9),
    ("euc_jp", (b"\xa4\xa1", b"\xa5\xf6"), 0.25),
)
_ANYWHERE = "\u2018\u2019“”„\u2013—…\u00a0\u00b4«»"
_BESIDE_WORDS = "€£¥¢©®™°±\u00d7•·§½¼¾²ºª¿¡µ"
# Loan words give an English text accents from several languages, so a rival must do far better.
_WESTERN_LEAD = 0.1
_FITTING = 0.6


def likely_encodings(sample: bytes) -> list[str]:
    """One, or the rivals. `sample` holds the file's lines that are not ASCII."""
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    letters = len(re.findall(rb"[A-Za-z]", sample))
    if sum(run for run in runs if run > 3) < 0.2 * sum(runs) and sum(runs) < 0.6 * letters:
        fits = {name: _fit(sample, name) for name in _ALPHABETS}
        best = max(fits, key=lambda name: fits[name] + _WESTERN_LEAD * (name == "cp1252"))
        if fits[best] >= _FITTING:
            return [best]
    return [east] if (east := _east_asian(sample)) else _other_script(sample)


def _fit(sample: bytes, encoding: str) -> float:
    try:
        text = f" {sample.decode(encoding)} "
    except UnicodeError:
        return -1
    letters: Counter[str] = Counter()
    signs = total = 0
    for found in re.finditer(r"[^\x00-\x7f]", text):
        before, character, after = list(text[found.start() - 1 : found.end() + 1])
        total += 1
        if character in _ANYWHERE:
            signs += character == "\u2019" or not (before.isalpha() and after.isalpha())
        elif character in _BESIDE_WORDS:
            signs += not (before.isalpha() and (after.isalpha() or character in "¿¼¾½±"))
        elif not (character.isupper() and before.islower()):
            letters[character if character == "İ" else character.lower()] += 1
    alphabets = _ALPHABETS[encoding]
    own = max(sum(letters[letter] for letter in alphabet) for alphabet in alphabets)
    borrowed = sum(letters[letter] for letter in set("".join(alphabets))) - own
    return (signs + own + 0.4 * borrowed) / total


def _east_asian(sample: bytes) -> str | None:
    """Read in the wrong one of these, a text turns into signs that are rare in that language."""
    for encoding, usual, least in _EAST_ASIAN:
        with suppress(UnicodeError):
            signs = [x for x in sample.decode(encoding) if x.isalpha() and not x.isascii()]
            common = sum(usual[0] <= sign.encode(encoding) <= usual[1] for sign in signs)
            if len(signs) > 3 and common >= least * len(signs):
                return encoding
    return None


def _other_script(sample: bytes) -> list[str]:
    from charset_normalizer import from_bytes

    matches = list(from_bytes(sample, cp_isolation=_OTHER_SCRIPTS, preemptive_behaviour=False))
    return [
        match.encoding
        for match in matches[:3]
        if match.chaos - matches[0].chaos < 0.01 and matches[0].coherence - match.coherence < 0.03
    ]
