import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from ppl_mixtures.tables import per_column, read_limits, read_table, read_weights

TABLE = read_table(pd.DataFrame({"sand": [1, None, 3], "fine clay": [2, None, 1]}, index=["p", "q", "r"]))


@pytest.mark.parametrize(
    "weights",
    [
        [2, 5, 0],
        [2, None, 0],
        jnp.array([2, 1, 0]),
        pd.Series([2, np.nan, 0]),
        pd.Series({"r": 0, "s": 7, "q": 1, "p": 2}),
    ],
)
def test_weights_follow_the_kept_rows(weights):
    assert read_weights(weights, TABLE).tolist() == [2, 0]


def test_no_weights():
    assert read_weights(None, TABLE) is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"shape \(2,\), but X has 3 rows"),
        (np.ones((3, 1)), r"shape \(3, 1\)"),
        ([1, 1, -2], r"is -2 at row 2 \(index 'r'\)"),
        ([np.nan, 1, 1], "is nan at row 0"),
        ([1, 1, np.inf], "is inf at row 2"),
        (["1,5", "1", "1"], "is '1,5' at row 0"),
        ([0, 1, 0], "weight.*zero"),
        (pd.Series([1, 2, 3], index=["r", "q", "s"]), "no rows labelled 'p'"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, TABLE)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.5, [0.5, 0.5]),
        (jnp.array(2), [2, 2]),
        ([1, 2], [1, 2]),
        (np.array([np.nan, 2]), [np.nan, 2]),
        ({"Fine_Clay": 2}, [np.nan, 2]),
        (pd.Series({"fine clay": 2, "sand": 1}), [1, 2]),
    ],
)
def test_per_column(value, expected):
    np.testing.assert_array_equal(per_column(value, TABLE.columns, "units"), expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "units is 0, but must be a positive"),
        (np.nan, "units is nan"),
        (True, "units is True"),
        ("0,5", "units is '0,5'"),
        ([1, -2], "units for column 'fine clay' is -2"),
        ({"sand": np.inf}, "units for column 'sand' is inf"),
        ([1, 2, 3], "3 values, but X has 2 columns"),
        ({"silt": 1}, "names 'silt', but the columns of X are 'sand', 'fine clay'"),
        (pd.Series([1, 2], index=["sand", "sand"]), "'sand' more than once"),
    ],
)
def test_bad_values_per_column(value, message):
    with pytest.raises(ValueError, match=message):
        per_column(value, TABLE.columns, "units")


NAN = np.nan
BY_CELL = pd.DataFrame({"Fine clay": [4, 5, 0], "sand": [NAN, 2, 3]}, index=["p", "q", "r"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.5, [0.5, 0.5]),
        ([0, 2], [NAN, 2]),
        ({"fine_clay": 2, "sand": 0}, [NAN, 2]),
        (pd.DataFrame({"fine clay": [2], "sand": [0]}), [NAN, 2]),
        ([[1, None]], [1, NAN]),
        (BY_CELL, [[NAN, 4], [3, NAN]]),
        (BY_CELL.iloc[::-1].convert_dtypes(), [[NAN, 4], [3, NAN]]),
        (BY_CELL.reset_index(drop=True), [[NAN, 4], [3, NAN]]),
        (BY_CELL[["sand"]], [[NAN, NAN], [3, NAN]]),
        (BY_CELL.to_numpy(), [[4, NAN], [NAN, 3]]),
        (np.array([[1], [2], [3]]), [[1, 1], [3, 3]]),
    ],
)
def test_limits(value, expected):
    np.testing.assert_array_equal(read_limits(value, TABLE), np.array(expected, float), strict=True)


def test_a_limit_in_a_cell_wins():
    table = read_table([["<0.2", "1"], ["<LOD", "2"]], missing=True)
    assert read_limits(None, TABLE) is None
    np.testing.assert_array_equal(read_limits(None, table), [[0.2, NAN], [NAN, NAN]])
    np.testing.assert_array_equal(read_limits([0.5, 0], table), [[0.2, NAN], [0.5, NAN]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "detection_limit is 0"),
        (-BY_CELL, "is -4 in its row 0, column 'fine clay'"),
        (BY_CELL.replace(5, "low"), r"detection_limit has 'low' at row 1 \(index 'q'\), column 'fine clay'"),
        (BY_CELL.rename(columns={"sand": "silt"}), "names 'silt'"),
        (BY_CELL.iloc[:2], "no rows labelled 'r'"),
        (np.ones((2, 2)), r"shape \(2, 2\), but X has 3 rows"),
        (np.ones((3, 3)), "3 values, but X has 2 columns"),
        (np.ones((3, 2, 1)), "cannot be read as a table"),
    ],
)
def test_bad_limits(value, message):
    with pytest.raises(ValueError, match=message):
        read_limits(value, TABLE)
