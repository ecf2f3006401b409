import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.engines.packing import MAX_SHAPES, FixedShapes, pack, shard_rows, split_micro_batches
from bertsmith.steps.fine_tune import default_epochs
from bertsmith.training.jobs import Hyperparameters
from bertsmith.training.schedule import Schedule

LENGTHS = st.lists(st.integers(1, 60), min_size=1, max_size=40)


def schedule(rows, epochs=2, batch_size=4):
    return Schedule(
        rows,
        Hyperparameters(
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=1,
            warmup=0.2,
            weight_decay=0,
            optimizer="adamw",
            seed=1,
        ),
    )


@given(LENGTHS)
def test_dense_layers_get_real_tokens_only_and_each_has_one_slot(lengths):
    rows = [np.full(length, row, np.int32) for row, length in enumerate(lengths)]
    batch = pack(rows, rows)
    assert len(batch.tokens) == sum(lengths) == (batch.slot_row >= 0).sum()
    assert list(batch.slot_token.ravel()[batch.token_slot]) == list(range(sum(lengths)))
    assert list(batch.slot_row.ravel()[batch.token_slot]) == list(batch.tokens)
    # First fit leaves at most one bin half empty.
    assert ((batch.slot_row >= 0).mean(axis=1) <= 0.5).sum() <= 1


@given(LENGTHS, st.integers(1, 200))
def test_micro_batches_hold_every_row_once_within_the_budget(lengths, budget):
    parts = split_micro_batches(np.array(lengths, np.int32), budget)
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    assert all(len(part) == 1 or sum(lengths[row] for row in part) <= budget for part in parts)


@given(LENGTHS, st.integers(1, 5))
def test_shards_hold_every_row_once_and_evenly(lengths, workers):
    lengths = np.array(lengths, np.int32)
    parts = shard_rows(lengths, workers)
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    assert np.ptp([len(part) for part in parts]) <= 1
    assert np.ptp([lengths[part].sum() for part in parts]) <= lengths.max()


@given(LENGTHS, st.integers(1, 12), st.integers(1, 500), st.booleans())
def test_fixed_shapes_are_few_and_hold_every_token(lengths, rows, budget, packed):
    lengths = np.array(lengths, np.int32)
    shapes = FixedShapes(lengths, 60, rows, budget, packed)
    parts = shapes.split_micro_batches(lengths)
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    assert len(shapes.bin_counts) <= MAX_SHAPES
    for part in parts:
        texts = [np.arange(lengths[row], dtype=np.int32) + 100 * row for row in part]
        batch = shapes.pad(pack(texts, texts, None, shapes.width, packed))
        assert batch.slot_row.shape in [(bins, shapes.width) for bins in shapes.bin_counts]
        assert len(batch.starts) == rows
        assert batch.lengths.sum() == lengths[part].sum() == (batch.slot_row >= 0).sum()
        for start, text in zip(batch.starts, texts, strict=False):
            assert list(batch.tokens[start : start + len(text)]) == list(text)


def test_each_epoch_sees_every_row_once_in_a_new_order():
    plan = schedule(10)
    first, second = (
        np.concatenate([plan.rows(s) for s in steps]) for steps in ([1, 2, 3], [4, 5, 6])
    )
    assert sorted(first) == sorted(second) == list(range(10))
    assert list(first) != list(second)


def test_the_learning_rate_warms_up_and_decays():
    rates = [schedule(20).learning_rate(step) for step in range(1, 11)]
    assert rates == pytest.approx([0.5, *(np.arange(9, 0, -1) / 9)])


@pytest.mark.parametrize(
    ("rows", "epochs", "steps"), [(12, 2, [3, 6]), (12, 1.5, [3, 5]), (6000, 1, [750, 1500])]
)
def test_validation_follows_each_epoch_and_the_last_step(rows, epochs, steps):
    plan = schedule(rows, epochs)
    assert [step for step in range(1, plan.steps + 1) if plan.validates_after(step)] == steps


def test_small_files_get_more_epochs():
    assert [default_epochs(rows, 15 * rows) for rows in (300, 9000, 100_000)] == [10, 4, 2]
    assert [default_epochs(rows, 300 * rows) for rows in (300, 9000)] == [10, 2]
