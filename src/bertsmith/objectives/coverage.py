"""How well a tokenizer and a length limit suit some rows, judged on a sample."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import Example, Examples
from bertsmith.results import TokenLengths

SAMPLE_ROWS = 2000
_SAMPLE_CHARACTERS = 1_000_000
_MAX_UNKNOWN_FRACTION = 0.03
_TEXT_KEYS = ("question", "context", "text", "text_pair")
# Scripts in which one character is a syllable or a word, and so rightly a token.
_SYLLABIC = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")


def sample_indices(rows: int) -> list[int]:
    return list(np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS].tolist())


def input_texts(example: Example) -> list[str]:
    return [str(text) for key in _TEXT_KEYS if (text := example.get(key))]


def measure_tokens(
    sample: Examples, tokenizer: Tokenizer, config: InferenceConfig
) -> tuple[TokenLengths, list[str]]:
    """Also a warning, if the tokenizer does not know the text's script."""
    rows, size = [], 0
    for example in sample:
        rows.append([part[:_SAMPLE_CHARACTERS] for part in input_texts(example)])
        if (size := size + sum(map(len, rows[-1]))) > _SAMPLE_CHARACTERS:
            break
    encodings = tokenizer.encode_batch_fast([x[0] if len(x) == 1 else tuple(x) for x in rows])
    lengths = np.array([len(encoding) for encoding in encodings])
    lost = np.maximum(lengths - config.max_length, 0)
    truncates = config.stride is None and get_objective(config.objective).head == "sequence"
    measured = TokenLengths(
        sampled_rows=len(rows),
        median=int(np.median(lengths)),
        p95=int(np.percentile(lengths, 95)),
        longest=int(lengths.max()),
        max_length=config.max_length,
        rows_over=float((lost > 0).mean()),
        tokens_cut=float(lost.sum() / lengths.sum()) if truncates else 0.0,
    )
    problem = script_problem("".join(part for row in rows for part in row), encodings, tokenizer)
    advice = "Choose a multilingual model, such as --model FacebookAI/xlm-roberta-base, or auto."
    return measured, [f"{problem}. {advice}"] if problem else []


def script_problem(text: str, encodings: Sequence[Encoding], tokenizer: Tokenizer) -> str | None:
    """Why the tokenizer cannot read the text, if so. `encodings` are of its parts."""
    ids = Counter(token for encoding in encodings for token in encoding.ids)
    unknown = sum(ids[tokenizer.token_to_id(name)] for name in ("[UNK]", "<unk>"))
    tokens = ids.total() - 2 * len(encodings)
    scripts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha():
            scripts[unicodedata.name(character, "?").split()[0]] += count
    script = scripts.most_common(1)[0][0] if scripts else "LATIN"
    # A tokenizer that lacks a script's words spells them out, letter by letter or byte by byte.
    spelled = tokens > (1.8 if script in _SYLLABIC else 0.75) * scripts.total()
    if unknown > _MAX_UNKNOWN_FRACTION * tokens:
        problem = f"{unknown / tokens:.0%} of the tokens are unknown to it"
    elif spelled and script != "LATIN":
        problem = "it spells most words out character by character"
    else:
        return None
    name = script.title().replace("Cjk", "Chinese")
    return f"the model's tokenizer does not know this text's script ({name}): {problem}"
