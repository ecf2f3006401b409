"""The base models that `model: auto` considers, by what the rows are like."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tokenizers import Tokenizer

from bertsmith.objectives import get_objective
from bertsmith.objectives.coverage import SAMPLE_ROWS, input_texts, script_problem
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import Examples, has_few_labels, sample_examples


class BaseModel(NamedTuple):
    id: str
    # The tokens that it reads of a text.
    max_length: int
    is_sentence_encoder: bool = True


MINILM_L6 = BaseModel("sentence-transformers/all-MiniLM-L6-v2", 256)
MINILM_L12 = BaseModel("sentence-transformers/all-MiniLM-L12-v2", 128)
E5_SMALL = BaseModel("intfloat/e5-small-v2", 512)
MULTILINGUAL_MINILM = BaseModel("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128)
DISTILBERT = BaseModel("distilbert/distilbert-base-uncased", 512, False)
ROBERTA = BaseModel("FacebookAI/roberta-base", 512, False)
MULTILINGUAL_DISTILBERT = BaseModel("distilbert/distilbert-base-multilingual-cased", 512, False)
XLM_ROBERTA = BaseModel("FacebookAI/xlm-roberta-base", 512, False)
# They share one English vocabulary, by which a text's language is judged.
ENGLISH_VOCABULARIES = (MINILM_L6, DISTILBERT)

# A model that is no sentence encoder starts from a random head, which takes this many rows.
_ROWS_A_CLASS_TO_FINE_TUNE = 200
# Up to here, the deeper MiniLM takes a minute or two on a CPU.
_TOKENS_FOR_DEEPER_MODEL = 40_000
_MAX_FOREIGN_ROWS, _MAX_TRUNCATED_TEXT = 0.2, 0.25
_SAMPLE_CHARACTERS = 5000
# Without URLs, @names and #tags, and without short words, which many languages share.
_WORD = re.compile(r"(?<![^\s(\"'])[^\W\d_]{3,}(?![\w/@]|:/)|[^\x00-\u02ff\W\d]")


@dataclass(frozen=True)
class TextProfile:
    """Of a sample of the rows, as an English tokenizer sees them."""

    lengths: list[int]
    # The fraction of rows most of whose words are not in its vocabulary.
    foreign_rows: float
    unknown_script: bool

    def truncated_text(self, max_length: int) -> float:
        return sum(max(0, x - max_length) for x in self.lengths) / sum(self.lengths)


class Shortlist(NamedTuple):
    # Probed if there are several. On a tie, the earlier one wins.
    candidates: list[BaseModel]
    # Tried in turn, if no candidate can be fetched.
    fallbacks: list[BaseModel]
    reason: str


def profile_texts(examples: Examples, tokenizer: Tokenizer) -> TextProfile:
    sample = sample_examples(list(examples), SAMPLE_ROWS)
    texts = [" ".join(input_texts(example))[:_SAMPLE_CHARACTERS] for example in sample]
    encodings = tokenizer.encode_batch_fast(texts)

    def is_foreign(text: str) -> bool:
        words = _WORD.findall(text.lower())
        known = sum(x.isascii() and tokenizer.token_to_id(x) is not None for x in words)
        return 2 * known < len(words)

    foreign = sum(map(is_foreign, texts)) / len(texts)
    unknown_script = script_problem("".join(texts), encodings, tokenizer) is not None
    return TextProfile([len(x) for x in encodings], foreign, unknown_script)


def shortlist(
    schema: Schema, examples: Examples, text: TextProfile, accelerator: bool, frozen: bool
) -> Shortlist:
    """With `frozen`, the encoder will not be fine-tuned."""
    english = text.foreign_rows <= _MAX_FOREIGN_ROWS and not text.unknown_script
    reason = (
        "The text is English" if english else f"{text.foreign_rows:.0%} of the rows are not English"
    )
    if text.unknown_script:
        reason = "An English tokenizer does not know the text's script"
    plain = [DISTILBERT, ROBERTA] if english else [MULTILINGUAL_DISTILBERT, XLM_ROBERTA]
    plain = plain[::-1] if accelerator else plain
    last_resorts = [MINILM_L6, DISTILBERT]
    if get_objective(schema.objective).head != "sequence" or schema.pairs:
        task = "pairs of texts" if schema.pairs else schema.objective
        reason += f", and a model for {task} is fine-tuned, which a probe cannot foretell"
        fallbacks = [*plain[1:], *([] if english else [MULTILINGUAL_MINILM]), *last_resorts[::-1]]
        return Shortlist(plain[:1], fallbacks, f"{reason}. {_device_clause(accelerator)}")

    tokens = len(examples) * sum(text.lengths) / len(text.lengths)
    deeper = accelerator or tokens <= _TOKENS_FOR_DEEPER_MODEL
    deeper = deeper and text.truncated_text(MINILM_L12.max_length) < 0.01
    encoders = [MINILM_L12 if deeper else MINILM_L6, E5_SMALL]
    if not english:  # in Latin script, it may yet be English jargon
        encoders = [MULTILINGUAL_MINILM, *([] if text.unknown_script else [MINILM_L6])]
    enough = len(examples) >= _ROWS_A_CLASS_TO_FINE_TUNE * max(len(schema.classes), 2)
    candidates = encoders + plain[:1] * (enough and not frozen and not has_few_labels(examples))
    # An English tokenizer would overstate another language's length.
    fitting = [x for x in candidates if text.truncated_text(x.max_length) <= _MAX_TRUNCATED_TEXT]
    if english and fitting != candidates:
        candidates, reason = [x for x in candidates if x.max_length == 512], f"{reason} and long"
    fallbacks = last_resorts if english else [*plain, *last_resorts]
    return Shortlist(candidates, fallbacks, f"{reason}.")


def _device_clause(accelerator: bool) -> str:
    return (
        "An accelerator affords a base-size model."
        if accelerator
        else "A CPU suits a distilled one."
    )
