import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray

from ppl_mixtures.trees.matching import align_columns, align_rows

NAMES = ("sand", "fine_silt", "clay")
FRAME = pd.DataFrame({"Clay": [3], "sand ": [1], "fine silt": [2]})


@pytest.mark.parametrize(
    "value",
    [
        FRAME,
        FRAME.iloc[0],
        pl.DataFrame(FRAME.to_dict("list")),
        xarray.DataArray(FRAME),
        pd.DataFrame([[1, 2, 3]]),
    ],
)
def test_columns_follow_the_names(value):
    assert np.ravel(align_columns(value, NAMES, "x")).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        (["sand", "clay", "loam"], NAMES, "lacks the columns 'fine_silt'.*unknown columns 'loam'"),
        (["p", "q", "r"], NAMES, "to_numpy"),
        ([2, 1, 0], NAMES, "to_numpy"),
        (["sand", "sand", "clay"], NAMES, "duplicate"),
        (["x0", "x1", "x2"], ("x1", "x2", "x3"), "lacks the columns 'x3'"),
    ],
)
def test_other_labels_are_refused(labels, names, message):
    with pytest.raises(ValueError, match=message):
        align_columns(FRAME.set_axis(labels, axis=1), names, "x")


@pytest.mark.parametrize(
    ("own", "index", "expected"),
    [
        (["c", "a", "b"], ["a", "b", "c"], [20, 30, 10]),
        (["a", "b", "c"], ["c", "c", "a"], [30, 30, 10]),
        (["a", "a", "b"], ["a", "a", "b"], [10, 20, 30]),
        ([7, 9, 8], [8, 9, 7], [30, 20, 10]),
        ([0, 1, 2], [2, 0], [30, 10]),
        ([0, 1, 2], [7, 1, 4], [10, 20, 30]),
        ([5, 2, 9], ["a", "b", "c"], [10, 20, 30]),
        (["c", "a", "b"], [0, 1, 2], [10, 20, 30]),
    ],
)
def test_rows_follow_the_index(own, index, expected):
    assert align_rows(pd.Series([10, 20, 30], own), pd.Index(index), "y").tolist() == expected


@pytest.mark.parametrize(
    ("own", "index", "message"),
    [
        (["a", "b", "d"], ["a", "b", "c"], "no rows labelled 'c'"),
        ([5, 6, 8], [5, 6, 7], "no rows labelled 7"),
        (["a", "b", "a"], ["a", "a", "b"], "repeats the row labels 'a'"),
        ([2, 1, 0], [0, 1, 2], "another order"),
        ([0, 1, 2], [2, 1, 0], "another order"),
        ([0, 1, 2], [0, 1], "y has 3 rows and X has 2"),
    ],
)
def test_rows_that_could_be_read_in_two_ways_are_refused(own, index, message):
    with pytest.raises(ValueError, match=message):
        align_rows(pd.Series([10, 20, 30], own), pd.Index(index), "y")
