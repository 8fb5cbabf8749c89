import numpy as np
import pandas as pd
import pytest

from ppl_mixtures.datasets import load_olive_oil
from ppl_mixtures.tables import check_fit_table, read_table, read_weights

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet([4, 6, 8, 3], 60)
NOISE = RNG.normal(size=(60, 1))
AMOUNTS = SHARES * 500 * np.exp(0.3 * NOISE)
OILS = load_olive_oil().data
ROUNDINGS = [
    lambda X: X,
    lambda X: X.astype(np.float32),
    lambda X: X.round(2),
    lambda X: X.round(),
    np.vectorize(lambda x: float(f"{x:.3g}")),
]


def check(X, composition=True, weights=None):
    table = read_table(X)
    check_fit_table(table, composition=composition, weights=read_weights(weights, table))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", range(1, 13))
def test_rows_that_do_not_vary(n, dtype):
    same = np.tile([0.2, 0.3, 0.5], (n, 1))
    for X, composition in [(same, True), (same, False), (same * AMOUNTS[:n, :1], True)]:
        with pytest.raises(ValueError, match="1 sample.*do not vary" if n == 1 else "do not vary"):
            check(X.astype(dtype), composition)


def test_one_row_that_differs_is_enough():
    X = np.ones((100_000, 3))
    X[77_777, 0] = 2
    check(X)


@pytest.mark.parametrize("rounded", ROUNDINGS)
def test_a_total_column(rounded):
    with pytest.raises(ValueError, match="column 1 is the total of the others"):
        check(rounded(np.insert(AMOUNTS, 1, AMOUNTS.sum(1), axis=1)))


@pytest.mark.parametrize("total", [100, OILS.sum(axis=1)])
def test_a_total_beside_published_percentages(total):
    with pytest.raises(ValueError, match="column 'sum' is the total of the others"):
        check(OILS.assign(sum=total))


@pytest.mark.parametrize(
    "X",
    [*(rounded(SHARES * 100) for rounded in ROUNDINGS), SHARES * 37, SHARES.round(5) / 7, OILS, OILS / 100],
)
def test_constant_totals_are_for_compositions(X):
    check(X, composition=True)
    with pytest.raises(ValueError, match="NestedDirichletMixture"):
        check(X, composition=False)


@pytest.mark.parametrize("composition", [True, False])
@pytest.mark.parametrize(
    "X",
    [
        AMOUNTS,
        SHARES * 100 * (1 + 0.001 * NOISE),
        (SHARES * 100 * (1 + 0.02 * NOISE)).round(2),
        (SHARES * 37 * (1 + 0.005 * NOISE)).round(2),
        RNG.normal(25, 0.1, (60, 4)).round(2),
        RNG.dirichlet([1e6, 2e6, 3e6], 60) * AMOUNTS[:, :1],
        np.column_stack([AMOUNTS, AMOUNTS.sum(1, keepdims=True) * (1 + 0.01 * NOISE)]).round(1),
        np.column_stack([AMOUNTS[:, 0], AMOUNTS[:, 0] + 0.01 * NOISE[:, 0]]).round(2),
        RNG.poisson([3, 0.5, 0.5], (60, 3)) + np.array([1, 1, 0]),
        np.column_stack([AMOUNTS, np.full(60, 100)]),
    ],
)
def test_honest_data_pass(X, composition):
    check(X, composition)


def test_a_constant_column_passes():
    check([[0.2, 0.3, 0.5], [0.2, 0.6, 0.2], [0.2, 0.1, 0.7]])


def test_an_all_zero_column():
    with pytest.raises(ValueError, match="all zero in columns 'x', 'y'"):
        check(OILS.assign(x=0, y=0))


def test_row_numbers():
    with pytest.raises(ValueError, match=r"column 'index' counts 0, 1, 2.*index_col=0"):
        check(OILS.reset_index())


def test_a_total_row():
    X = pd.concat([OILS, OILS.sum().round().to_frame("Total").T])
    with pytest.raises(ValueError, match=r"row 572 \(index 'Total'\), is the total"):
        check(X)
    check(X, weights=X.index != "Total")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2, 4], [2, 4, 8], [3, 6, 12], [5, 1, 1]], "do not vary"),
        ([[1, 2, 0], [2, 1, 0], [3, 1, 0], [5, 1, 1]], "all zero in column 2"),
        ([[1, 2, 3], [4, 1, 5], [3, 5, 8], [5, 1, 1]], "column 2 is the total"),
    ],
)
def test_rows_of_weight_zero_do_not_count(X, message):
    check(X)
    with pytest.raises(ValueError, match=message):
        check(X, weights=[1, 2, 1, 0])
