"""DataFrames, Arrow tables and Datasets."""

import datasets
import numpy as np
import pandas
import polars
import pyarrow
import pytest

from bertsmith import InputError, Recipe
from bertsmith.sources.download import resolve_data_files
from bertsmith.steps.dataset import read_training_file
from unit.data.test_real_files import column

TEXTS = [f"the parcel number {n} is late" for n in range(12)]
COLUMNS = {"text": TEXTS, "label": ["b", "a", "c"] * 4}

pytestmark = pytest.mark.usefixtures("store")


def address(rows):
    return Recipe(data={"train": rows}).data.train


@pytest.fixture
def read(store):
    def read(rows, **keys):
        data = Recipe(data={"train": rows, **keys}).data
        return read_training_file(resolve_data_files(store, data.train, "train", data), data, None)

    return read


def test_the_same_rows_have_one_address_in_any_library_and_layout():
    frame, table = pandas.DataFrame(COLUMNS), pyarrow.table(COLUMNS)
    padded = pandas.concat([frame[:2], frame]).astype(object)[2:]
    same = [
        frame,
        padded,
        table,
        pyarrow.concat_tables([table[:5], table[5:]]),
        table.to_batches()[0],
    ]
    same += [polars.DataFrame(COLUMNS), datasets.Dataset.from_dict(COLUMNS)]
    assert len(set(map(address, same))) == 1
    before, frame.loc[3, "label"] = address(frame), "a"
    assert address(frame) != before


def test_only_a_datasets_visible_rows_are_read_in_their_order(read):
    dataset = datasets.Dataset.from_dict(COLUMNS).shuffle(seed=0).select(range(9))
    dataset = dataset.filter(lambda row: row["label"] != "c").with_format("numpy")
    assert column(read(dataset)[1], "text") == list(dataset["text"])


ORDER = ["low", "high", "medium"]
NAMED = {"text": TEXTS, "label": ["high", "low", "medium"] * 4}


@pytest.mark.parametrize(
    "make",
    [
        lambda: pandas.DataFrame(NAMED).astype(
            {"label": pandas.CategoricalDtype([*ORDER, "unused"])}
        ),
        lambda: polars.DataFrame(NAMED, schema_overrides={"label": polars.Enum(ORDER)}),
        lambda: class_labels(),
        lambda: class_labels().data.table,
    ],
    ids=["pandas", "polars", "datasets", "arrow"],
)
def test_class_names_and_their_order_are_kept(read, make):
    schema, split = read(make())
    assert (schema.classes, column(split, "label")) == (ORDER, NAMED["label"])


def class_labels():
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": [1, 0, 2] * 4})
    return dataset.cast_column("label", datasets.ClassLabel(names=ORDER))


def test_numbers_in_a_categorical_are_names_and_not_ids(read):
    frame = pandas.DataFrame({"text": TEXTS, "label": pandas.Categorical([3, 1, 2] * 4)})
    assert column(read(frame)[1], "label") == ["3", "1", "2"] * 4
    frame["label"] = pandas.cut(range(12), [-1, 5, 11])
    assert read(frame)[0].classes == ["(-1, 5]", "(5, 11]"]


def test_missing_and_mixed_values(read):
    labels = pandas.Series([1, "1", 2.0, "b", None, np.nan, pandas.NA, *"bbbbb"], dtype=object)
    texts = pandas.Series(["NA", "half \ud83d", *TEXTS[2:]], dtype=object)
    frame = pandas.DataFrame({"text": texts, "label": labels})
    schema, split = read(frame)
    assert (schema.classes, split.dropped) == (["1", "2", "b"], 3)
    assert column(split, "text")[:2] == ["NA", "half \ufffd"]


@pytest.mark.parametrize("make", [list, tuple, set, np.array])
def test_several_labels_in_any_container(read, make):
    cells = [make(x) for x in (["a", "b"], ["b"], ["a", "c"])] * 4
    schema, split = read(pandas.DataFrame({"text": TEXTS, "tags": cells}))
    assert (schema.objective, column(split, "labels")[2]) == ("multi_label", ["a", "c"])


def test_spans_as_tuples(read):
    _, split = read(pandas.DataFrame({"text": TEXTS, "entities": [[(4, 10, "ITEM")]] * 12}))
    assert split.examples[0]["entities"] == [{"start": 4, "end": 10, "label": "ITEM"}]


def test_an_index_of_ids_is_a_column_and_other_columns_may_be_anything(read):
    frame = pandas.DataFrame(COLUMNS, index=pandas.Index(range(100, 112), name="ticket"))
    frame[0], frame["month"] = 2**70, pandas.Period("2026-01")
    source = read(frame)[1].sources[0]
    assert source.other_cells(2) == {"ticket": 101, "0": str(2**70), "month": "2026-01"}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pandas.DataFrame(COLUMNS)[:0], "has no rows"),
        (lambda: polars.DataFrame(COLUMNS).lazy(), r"\.collect\(\)"),
        (lambda: datasets.DatasetDict(train=class_labels()), "one of 'train'"),
        (lambda: class_labels().to_iterable_dataset(), "streamed"),
        (lambda: class_labels().with_transform(dict), "transform"),
        (lambda: [{"text": "a", "label": "b"}], "as a DataFrame"),
        (lambda: COLUMNS, "as a DataFrame"),
    ],
)
def test_what_is_no_table_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        address(make())
