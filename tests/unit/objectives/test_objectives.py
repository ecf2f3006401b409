import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import InputError
from bertsmith.components import OBJECTIVES
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives.base import ModelOutput, PredictOptions
from bertsmith.objectives.decoding import decode_all
from bertsmith.objectives.qa import best_threshold, score_answer
from bertsmith.objectives.windows import StoredWindows, write_windows
from bertsmith.recipe import Data
from bertsmith.recipe.schema import Tokenize
from bertsmith.steps.dataset import read_examples
from small_models import FAMILIES, tickets

QA, CLASSIFY = OBJECTIVES["qa"], OBJECTIVES["classification"]
WINDOWS = InferenceConfig(objective="qa", max_length=48, stride=16)
PASSAGE = " ".join(text for text, _ in tickets()[:12])


def asking(context, answer, question="Where?"):
    start = context.index(answer)
    return {"question": question, "context": context, "answers": [answer], "answer_start": start}


def perfect_logits(window):
    logits = np.zeros((len(window.tokens), 2), np.float32)
    logits[window.targets, [0, 1]] = 10
    return logits


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("length", [20, 21, 512])
def test_texts_and_pairs_are_truncated_as_in_transformers(small_model, family, length):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(small_model(family))
    settings = InferenceConfig(objective="classification", max_length=length)
    short, long = "late box", PASSAGE[:150]
    for text, pair in [
        (long, None),
        (short, long),
        (long, short),
        (long, PASSAGE[:99]),
        (long, long),
    ]:
        example = {"text": text, "text_pair": pair}
        [window] = CLASSIFY.encode([example], load_tokenizer(small_model(family)), settings)
        expected = theirs(text, pair, truncation=True, max_length=length).encodings[0]
        assert (list(window.tokens), list(window.segments)) == (expected.ids, expected.type_ids)


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abce")), min_size=1))
def test_classification_scores_equal_scikit_learns(pairs):
    from sklearn import metrics

    expected, given = zip(*pairs, strict=True)
    scores = CLASSIFY.score(*([{"label": name} for name in side] for side in (expected, given)))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(expected, given))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(expected, given, average="macro"))


@pytest.mark.parametrize("family", FAMILIES)
@given(
    st.lists(
        st.sampled_from(["box", "😀", "e\u0301te\u0301", "北京", "\ufeff", "\n", " "]), max_size=60
    ),
    st.sampled_from(["parcel", "cafe\u0301", "首都", "late 🚚 van"]),
)
def test_offsets_slice_the_original_text(small_model, family, words, answer):
    example = asking(f"{' '.join(words)} {answer} and {' '.join(words)}", answer)
    windows = QA.encode([example], load_tokenizer(small_model(family)), WINDOWS)
    [found] = decode_all([example], windows, [perfect_logits(w) for w in windows], WINDOWS)
    assert (found["answer"], found["start"]) == (answer, example["answer_start"])
    assert example["context"][found["start"] : found["end"]] == answer


def test_windows_cover_the_passage_and_one_that_cuts_the_answer_has_none(small_model):
    tokenizer = load_tokenizer(small_model())
    offsets = tokenizer.encode(PASSAGE, add_special_tokens=False).offsets
    room = 48 - 5
    start, end = offsets[room - 2][0], offsets[room + 1][1]
    example = asking(PASSAGE, PASSAGE[start:end]) | {"answer_start": start}
    first, second, *rest = QA.encode([example], tokenizer, WINDOWS)
    assert list(first.targets) == [0, 0]
    assert (second.starts[second.targets[0]], second.ends[second.targets[1]]) == (start, end)
    assert list(first.tokens[-17:-1]) == list(second.tokens[4:20])
    seen = {int(at) for window in (first, second, *rest) for at in window.starts if at >= 0}
    assert seen == {at for at, _ in offsets}


def test_a_long_question_is_capped(small_model):
    example = asking(PASSAGE, PASSAGE[:5], question=PASSAGE)
    windows = QA.encode([example], load_tokenizer(small_model()), WINDOWS)
    assert {int((window.segments == 0).sum()) for window in windows} == {12 + 2}
    assert max(len(window.tokens) for window in windows) == 48


def test_a_span_never_touches_the_question_or_a_special_token(small_model):
    example = asking("the late parcel", "late")
    [window] = QA.encode([example], load_tokenizer(small_model()), WINDOWS)
    logits = perfect_logits(window)
    logits[window.starts < 0] = 100
    assert (
        QA.decode(ModelOutput(example, [window], [logits], WINDOWS), PredictOptions())["answer"]
        == "late"
    )


@pytest.mark.parametrize(("length", "stride"), [(128, 128), (384, 380), (8, 0)])
def test_an_impossible_window_is_refused(length, stride):
    with pytest.raises(InputError, match=r"tokenize\."):
        QA.resolve_lengths(Tokenize(max_length=length, stride=stride), 512)


def test_stored_windows_read_back_across_chunks(small_model, tmp_path):
    examples = [asking(PASSAGE, "the"), asking("the box", "box")]
    windows = QA.encode(examples, load_tokenizer(small_model()), WINDOWS)
    write_windows(tmp_path / "windows", [windows[:2], windows[2:]])
    np.testing.assert_equal(list(StoredWindows(tmp_path / "windows")), windows)


@pytest.mark.parametrize(
    ("given", "answers", "scores"),
    [
        ("The  Cat!", ["dog", "a cat"], (1, 1)),
        ("black cat cat", ["cat"], (0.5, 0)),
        ("", [], (1, 1)),
        ("cat", [], (0, 0)),
    ],
)
def test_squads_rules(given, answers, scores):
    assert score_answer(given, answers) == scores


@pytest.mark.parametrize(
    ("system", "exact", "f1"),
    [("bert-ensemble", 86.206244, 92.195580), ("match-lstm-ensemble", 67.634816, 76.755562)],
)
def test_the_scorer_matches_squads_own_on_version_1(public_data, system, exact, f1):
    folder = public_data / "squad_v1"
    examples = read_examples({"dev": folder / "dev-v1.1.json.gz"}, Data(train="d"), None).examples
    answers = json.loads(gzip.decompress((folder / f"predictions-{system}.json.gz").read_bytes()))
    scores = QA.score(examples, [{"answer": answers[example["id"]]} for example in examples])
    assert scores == pytest.approx({"exact_match": exact / 100, "f1": f1 / 100}, abs=1e-8)


def test_the_scorer_matches_squads_own_on_version_2(public_data):
    dev, answers = (
        json.loads(gzip.decompress((public_data / "squad_v2" / name).read_bytes()))
        for name in ("dev-v2.0.json.gz", "predictions-bert-single.json.gz")
    )
    scores = [
        score_answer(answers[question["id"]], [answer["text"] for answer in question["answers"]])
        for article in dev["data"]
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    assert 100 * np.mean(scores, axis=0) == pytest.approx([81.775281, 78.741683], abs=1e-6)


def test_the_threshold_is_the_one_with_the_best_f1():
    truths = [["a"], ["b"], [], ["c"], [], []]
    answers = [{"answer": text, "null_margin": float(n)} for n, text in enumerate("abxyxx")]
    assert best_threshold([{"answers": truth} for truth in truths], answers) == 1.5
    assert best_threshold([{"answers": []}] * 6, answers) < 0
    assert best_threshold([{"answers": ["z"]}] * 6, answers) == 0


def test_the_top_spans_are_distinct_across_windows(small_model):
    example = asking(PASSAGE, PASSAGE.split()[25])
    windows = QA.encode([example], load_tokenizer(small_model()), WINDOWS)
    logits = [perfect_logits(window) for window in windows]
    answer = QA.decode(ModelOutput(example, windows, logits, WINDOWS), PredictOptions(top_k=4))
    assert answer["top"][0] | {"top": answer["top"]} == answer
    assert len({(span["start"], span["end"]) for span in answer["top"]}) == 4
    assert all(PASSAGE[x["start"] : x["end"]] == x["answer"] for x in answer["top"])
