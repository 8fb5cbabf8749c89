import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from ppl_mixtures.tables import per_column, read_table, read_weights

TABLE = read_table(pd.DataFrame({"sand": [1, None, 3], "fine clay": [2, None, 1]}, index=["p", "q", "r"]))


@pytest.mark.parametrize(
    "weights", [[2, 5, 0], [2, None, 0], jnp.array([2, 1, 0]), pd.Series([2, np.nan, 0])]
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
        (pd.Series([1, 2, 3], index=["r", "q", "p"]), "another order"),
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
