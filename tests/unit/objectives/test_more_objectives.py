"""Entities, several labels, scores, masked tokens and long texts: encoding, decoding, scoring."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.components import OBJECTIVES
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives.coverage import measure_tokens
from bertsmith.objectives.decoding import decode_all, tune_thresholds
from bertsmith.objectives.ner.reading import _from_tags
from bertsmith.objectives.windows import EMPTY, Window
from bertsmith.training.state import TrainState
from small_models import FAMILIES, TAGS, tickets

NER, MULTI, MASKED = (OBJECTIVES[name] for name in ("ner", "multi_label", "masked_lm"))
TAGGING = InferenceConfig(objective="ner", max_length=32, stride=12, labels=TAGS)
LONG = " ".join(text for text, _ in tickets()[:12])


def found_by_a_perfect_model(example, folder):
    windows = NER.encode([example], load_tokenizer(folder), TAGGING)
    logits = [np.float32(9 * np.eye(len(TAGS))[window.targets]) for window in windows]
    [answer] = decode_all([example], windows, logits, TAGGING)
    assert all(example["text"][x["start"] : x["end"]] == x["text"] for x in answer["entities"])
    return [{key: x[key] for key in ("start", "end", "label")} for x in answer["entities"]]


@pytest.mark.parametrize("family", FAMILIES)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([" box ", " 😀 ", ", e\u0301te\u0301 ", " \ufeff ", "\n", " ("]),
            st.sampled_from(["parcel", "cafe\u0301", "首都", "late 🚚 van", "o'neil-7"]),
            st.sampled_from(["team", "thing"]),
        ),
        min_size=1,
        max_size=25,
    )
)
def test_no_entity_is_lost_over_windows_and_offsets_slice_the_text(small_model, family, parts):
    text, entities = "", []
    for before, name, label in parts:
        text += before + name
        entities.append({"start": len(text) - len(name), "end": len(text), "label": label})
    example = {"text": text, "entities": entities}
    assert found_by_a_perfect_model(example, small_model(family)) == entities


def test_tagging_schemes_agree_and_a_dropped_word_keeps_its_place(small_model):
    tokens = ["\u200b", "late", "\ufe0f", "van", "my", "box", "U.S.", "\u200b"]
    schemes = [
        "O B-team I-team I-team O B-team B-team I-team",
        "O I-team I-team I-team O I-team B-team I-team",
        "O B-team I-team E-team O S-team B-team E-team",
        "O B-team I-team L-team O U-team B-team L-team",
    ]
    first, *others = (_from_tags(tokens, tags.split()) for tags in schemes)
    assert others == [first] * 3
    assert len(first["entities"]) == 3
    assert found_by_a_perfect_model(first, small_model()) == first["entities"]


TAG_ROWS = st.sampled_from([*TAGS, "O", "S-team", "E-team"])


@given(st.lists(st.lists(st.tuples(TAG_ROWS, TAG_ROWS), min_size=1), min_size=1))
def test_entity_scores_equal_seqevals(sentences):
    from seqeval import metrics

    sides = [[[pair[side] for pair in row] for row in sentences] for side in (0, 1)]
    scores = NER.score(*([_from_tags(["w"] * len(x), x) for x in side] for side in sides))
    for name, score in scores.items():
        assert score == pytest.approx(getattr(metrics, f"{name}_score")(*sides, zero_division=0))


def test_entities_equal_the_pipelines(small_model):
    from transformers import pipeline

    folder, texts = small_model("bert", "token"), [text for text, _ in tickets()[:30]]
    theirs = pipeline("ner", str(folder), aggregation_strategy="first", device="cpu")
    settings = TAGGING.model_copy(update={"max_length": 512})
    for text in texts:
        [window] = NER.encode([{"text": text}], load_tokenizer(folder), settings)
        logits = theirs.model(**theirs.tokenizer(text, return_tensors="pt")).logits[0]
        ours = decode_all([{"text": text}], [window], [logits.detach().numpy()], settings)[0]
        assert [(x["start"], x["end"], x["label"], x["score"]) for x in ours["entities"]] == [
            (x["start"], x["end"], x["entity_group"], pytest.approx(x["score"], abs=1e-5))
            for x in theirs(text)
        ]


@given(st.lists(st.tuples(*[st.sets(st.sampled_from("abc"), min_size=1)] * 2), min_size=1))
def test_multi_label_scores_equal_scikit_learns(pairs):
    from sklearn.metrics import f1_score

    names = sorted({name for pair in pairs for side in pair for name in side})
    sides = list(zip(*pairs, strict=True))
    scores = MULTI.score(*([{"labels": list(row)} for row in side] for side in sides))
    tables = [[[name in row for name in [*names, *names]] for row in side] for side in sides]
    for average in ("micro", "macro"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(*tables, average=average))


def test_thresholds_are_shared_for_micro_f1_and_separate_for_macro():
    settings = InferenceConfig(objective="multi_label", max_length=9, labels=("a", "b"))
    examples = [{"labels": ["a", "b"][: n % 3]} for n in range(60)]
    logits = np.float32([[3 if n % 3 else 1, -1 if n % 3 == 2 else -3] for n in range(60)])
    windows = [Window(n, EMPTY, EMPTY, EMPTY) for n in range(60)]
    assert (
        len(set(tune_thresholds(examples, windows, logits, settings, "micro_f1").thresholds)) == 1
    )
    separate = tune_thresholds(examples, windows, logits, settings, "macro_f1")
    answers = decode_all(examples, windows, logits, separate)
    assert [answer["labels"] for answer in answers] == [row["labels"] for row in examples]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-9, 9)), min_size=3))
def test_regression_scores_equal_scipys(pairs):
    from scipy import stats

    truth, given = zip(*pairs, (6, 10), strict=True)
    scores = OBJECTIVES["regression"].score(*([{"value": x} for x in s] for s in (truth, given)))
    assert scores["spearman"] == pytest.approx(stats.spearmanr(truth, given)[0], abs=1e-9)
    assert scores["pearson"] == pytest.approx(stats.pearsonr(truth, given)[0], abs=1e-9)


def test_a_lower_error_is_the_better_one():
    standing = TrainState(validations=[{"step": n, "rmse": x} for n, x in enumerate([3, 1, 2])])
    assert (standing.best("rmse")["step"], standing.validations_since_best("rmse")) == (1, 1)


def test_what_is_kept_of_a_long_text(small_model):
    tokenizer = load_tokenizer(small_model())
    first, *inner, last = tokenizer.encode(LONG).ids

    def windows(keep):
        settings = InferenceConfig(objective="classification", max_length=34, stride=8, keep=keep)
        encoded = OBJECTIVES["classification"].encode([{"text": LONG}], tokenizer, settings)
        return [window.tokens.tolist() for window in encoded]

    assert windows("head") == [[first, *inner[:32], last]]
    assert windows("head_tail") == [[first, *inner[:8], *inner[-24:], last]]
    slid = windows("windows")
    assert slid[0][1:-1] + [token for window in slid[1:] for token in window[9:-1]] == inner


def test_masks_are_fixed_for_scoring_and_new_at_each_use(small_model):
    tokenizer, settings = (
        load_tokenizer(small_model()),
        InferenceConfig(objective="masked_lm", max_length=82),
    )
    windows, again = (MASKED.encode([{"text": LONG}], tokenizer, settings) for _ in range(2))
    np.testing.assert_equal(windows, again)

    def restored(window):
        return np.where(window.targets >= 0, window.targets, window.tokens).tolist()[1:-1]

    assert [token for window in windows for token in restored(window)] == tokenizer.encode(
        LONG
    ).ids[1:-1]
    varied = MASKED.augmenter(tokenizer)(windows[0], np.random.default_rng(0))
    assert restored(varied) == restored(windows[0])
    assert (varied.targets >= 0).sum() == 12
    assert list(varied.targets) != list(windows[0].targets)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_script_that_the_tokenizer_lacks_is_a_warning(small_model, family):
    tokenizer = load_tokenizer(small_model(family))
    settings = InferenceConfig(objective="classification", max_length=8)
    lengths, warnings = measure_tokens([{"text": "where is my parcel"}], tokenizer, settings)
    assert (warnings, lengths.tokens_cut > 0) == ([], family == "roberta")
    assert "(Greek)" in measure_tokens([{"text": "πού είναι το δέμα"}], tokenizer, settings)[1][0]
