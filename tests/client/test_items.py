"""Items, from iterables and data frames, as the words that tasks get."""

import datetime
from collections import namedtuple
from dataclasses import make_dataclass
from itertools import product
from pathlib import Path

import pandas
import polars
import pytest

from towline import InputError
from towline._submit.commands import describe_command
from towline._submit.items import Items

TABLE = {"n": [1, 2], "learning rate": [0.1, 1.0], "gap": [3, None], "at": [datetime.datetime(2030, 1, 2, 3), None]}


def words(items, *command):
    (part,) = describe_command(["echo", *command], Items(items, None), {}, Path(), None, 1).parts
    return list(part.fill(part.template["args"]))


@pytest.mark.parametrize(
    "frame",
    [
        pandas.DataFrame(TABLE),
        pandas.DataFrame(TABLE).astype({"learning rate": "float32", "gap": "Int64"}).set_index("n"),
        polars.DataFrame(TABLE),
        polars.LazyFrame(TABLE).cast({"learning rate": polars.Float32}),
    ],
)
def test_a_data_frame_gives_a_task_for_each_row_with_its_values_as_they_were_meant(frame):
    expected = [["1", "0.1", "3", "2030-01-02T03:00:00"], ["2", "1.0", "", ""]]
    assert words(frame, "$(n)", "$(learning_rate)", "$(gap)", "$(at)") == expected
    assert Items(frame, None).given[1] == {"n": 2, "learning rate": 1.0, "gap": None, "at": None}


@pytest.mark.parametrize(
    ("items", "word"),
    [
        (product([1], [2]), "$(item.0)$(item.1)"),
        ([namedtuple("Pair", "a b")(1, 2)], "$(a)$(B)"),
        ([make_dataclass("Pair", "ab")(1, 2)], "$(a)$(b)"),
        ([{"t": 1, "T": 2, "unused": "\0"}], "$(t)$(T)"),
        (pandas.Series([12], index=["columns"]), "$(item)"),
        (polars.Series([12]), "$(item)"),
        (pandas.DataFrame([[1, 2]]), "$(item.0)$(item.1)"),
    ],
)
def test_other_items(items, word):
    assert words(items, word) == [["12"]]


@pytest.mark.parametrize("items", [5, "text", pandas.DataFrame(), pandas.DataFrame([[1, 2]], columns=["a", "a"])])
def test_what_holds_no_items_is_refused(items):
    with pytest.raises(InputError):
        Items(items, None)
