import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import InputError
from bertsmith.objectives.examples import duplicate_key, hold_out_validation, sample_examples


def sorted_rows(sizes, first=0):
    return [
        {"text": f"text {label} {number}", "label": str(label)}
        for label, size in enumerate(sizes)
        for number in range(first, first + size)
    ]


def values(rows, key):
    return {row[key] for row in rows}


@given(st.lists(st.integers(5, 40), min_size=2, max_size=12), st.integers(0, 1000))
def test_a_file_sorted_by_label_has_every_class_on_both_sides(sizes, first):
    rows = sorted_rows(sizes, first)
    train, validation = hold_out_validation(rows)
    assert len(train) + len(validation) == len(rows)
    assert values(train, "label") == values(validation, "label") == values(rows, "label")


def test_a_rare_class_stays_in_train():
    for first in range(100):
        assert "1" in values(hold_out_validation(sorted_rows([20, 1], first))[0], "label")


def test_old_rows_keep_their_side_when_rows_are_added_or_shuffled():
    old = sorted_rows([200, 200])
    new = old + sorted_rows([900, 50, 50], first=200)
    random.Random(0).shuffle(new)
    for before, after in zip(hold_out_validation(old), hold_out_validation(new), strict=True):
        assert values(before, "text") <= values(after, "text")
    assert len(hold_out_validation(new)[1]) / len(new) == pytest.approx(0.1, abs=0.025)


def test_a_repeated_text_or_passage_is_on_one_side():
    rows = sorted_rows([100, 100])
    repeated = rows + [{"text": f" {row['text'].upper()}", "label": "0"} for row in rows]
    asked = [{"context": f"passage {n // 4}", "question": str(n)} for n in range(400)]
    for examples in (repeated, asked):
        train, validation = hold_out_validation(examples)
        assert validation
        assert not set(map(duplicate_key, train)) & set(map(duplicate_key, validation))


def test_a_group_is_on_one_side_and_so_are_groups_that_share_a_text():
    rows = [row | {"group": f"g{n % 100}"} for n, row in enumerate(sorted_rows([200, 200]))]
    rows += [rows[n] | {"group": f"g{n + 1}"} for n in range(0, 100, 2)]
    train, validation = hold_out_validation(rows)
    assert validation
    assert not values(train, "group") & values(validation, "group")
    assert not values(train, "text") & values(validation, "text")


def test_too_few_rows_to_split_are_refused():
    with pytest.raises(InputError, match="--validation"):
        hold_out_validation(sorted_rows([1, 1]))


def test_a_sample_holds_every_class_in_proportion():
    rows = sorted_rows([900, 98, 2])
    chosen = sample_examples(rows, 100)
    assert Counter(row["label"] for row in chosen) == {"0": 89, "1": 10, "2": 1}
    assert chosen[:89] != rows[:89]
    assert values(sample_examples(rows[::-1], 100), "text") == values(chosen, "text")
