import numpy as np
import pandas as pd
import pytest

import ppl_mixtures
from ppl_mixtures import TableWarning
from ppl_mixtures.datasets import load_olive_oil
from ppl_mixtures.tables import check_count_table, check_fit_table, read_counts, read_table, read_weights

pytestmark = pytest.mark.filterwarnings("error")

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
    table = read_table(X, missing=True, zero_rows=not composition)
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


def test_a_total_beside_published_percentages():
    with pytest.raises(ValueError, match="column 'sum' is the total of the others"):
        check(OILS.assign(sum=OILS.sum(axis=1)))
    with pytest.warns(TableWarning, match="Without column 'sum'.* add up to 100"):
        check(OILS.assign(sum=100))


@pytest.mark.parametrize(
    "X", [*(rounded(SHARES * 100) for rounded in ROUNDINGS), SHARES * 37, SHARES.round(5) / 7]
)
def test_constant_totals_are_for_compositions(X):
    check(X, composition=True)
    with pytest.raises(ValueError, match="NestedDirichletMixture"):
        check(X, composition=False)


@pytest.mark.parametrize("X", [OILS, OILS / 100, SHARES * 100 * (1 + 0.001 * NOISE)])
def test_nearly_constant_totals_are_only_doubted(X):
    check(X, composition=True)
    with pytest.warns(TableWarning, match="NestedDirichletMixture"):
        check(X, composition=False)


@pytest.mark.parametrize("composition", [True, False])
@pytest.mark.parametrize(
    "X",
    [
        AMOUNTS,
        (SHARES * 100 * (1 + 0.02 * NOISE)).round(2),
        (SHARES * 37 * (1 + 0.005 * NOISE)).round(2),
        RNG.normal(25, 0.1, (60, 4)).round(2),
        RNG.dirichlet([1e6, 2e6, 3e6], 60) * AMOUNTS[:, :1],
        np.column_stack([AMOUNTS, AMOUNTS.sum(1, keepdims=True) * (1 + 0.01 * NOISE)]).round(1),
        np.column_stack([AMOUNTS[:, 0], AMOUNTS[:, 0] + 0.01 * NOISE[:, 0]]).round(2),
        RNG.gamma(2, size=(60, 8)) * np.exp(2 * NOISE),
        (wide := RNG.gamma(2, size=(12, 300))) / wide.mean(0),
        np.where(RNG.random((60, 4)) < 0.4, np.nan, AMOUNTS),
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


def test_a_column_without_any_value():
    with pytest.raises(ValueError, match=r"only missing values \(NaN\) in column 'x'.*index_col=False"):
        check(OILS.assign(x=np.nan))


def test_row_numbers():
    with pytest.warns(TableWarning, match=r"column 'index' counts 0, 1, 2.*index_col=0"):
        check(pd.DataFrame(AMOUNTS, columns=list("abcd")).reset_index(), composition=False)


@pytest.mark.parametrize("composition", [True, False])
@pytest.mark.parametrize(
    "parts",
    [SHARES, (100 * SHARES).round(1), OILS.to_numpy(), np.where(RNG.random((60, 4)) < 0.05, np.nan, SHARES)],
)
@pytest.mark.parametrize(
    "ranges", [{"id": (1, 10**6)}, {"pH": (5, 8)}, {"year": (1990, 2020), "site": (1, 9)}]
)
def test_columns_that_are_no_parts(parts, ranges, composition):
    random, X = np.random.default_rng(1), pd.DataFrame(parts).add_prefix("part ")
    for name, bounds in ranges.items():
        X.insert(1, name, random.integers(*bounds, len(X), endpoint=True))
    with pytest.warns(TableWarning, match="Without") as heard:
        check(X, composition)
    assert all(name in str(heard[0].message) for name in ranges)
    assert "part " not in str(heard[0].message).split(",")[0]
    assert not heard[0].filename.startswith(ppl_mixtures.__path__[0])


@pytest.mark.parametrize("composition", [True, False])
@pytest.mark.parametrize(
    "X", [SHARES, SHARES[:3], (100 * SHARES).round(), OILS, RNG.dirichlet(np.ones(500), 8)]
)
def test_a_transposed_table(X, composition):
    with pytest.warns(TableWarning, match="transposed"):
        check(X.T, composition)


@pytest.mark.parametrize(
    ("parts", "stray"),
    [
        (100 * SHARES, 2020),
        ((100 * SHARES).round(1), np.arange(60) % 2),
        (100 * SHARES, 0.01 * np.exp(NOISE)),
        (np.where(SHARES > 0.08, SHARES, 0), np.exp(NOISE)),
    ],
    ids=["constant", "binary", "tiny", "beside zeros"],
)
def test_a_column_that_hardly_shows_in_the_sums(parts, stray):
    with pytest.warns(TableWarning, match="Without column 'z',"):
        check(pd.DataFrame(parts).assign(z=stray))


def test_transposed_counts():
    random = np.random.default_rng(0)
    shares = random.dirichlet(np.exp(random.normal(-3.5, 2, 300)), 40)
    raw, rarefied = (
        random.multinomial(random.integers(2000, 6000, 40), shares),
        random.multinomial(500, shares),
    )
    named = pd.DataFrame(random.poisson(50, (12, 5)), [f"ASV_{i}" for i in range(12)], list("abcde"))
    for counts in (raw, rarefied, named.T):
        check_count_table(read_counts(counts))
        with pytest.warns(TableWarning, match="transposed"):
            check_count_table(read_counts(counts.T))


def every_rank(finest):
    """The columns, and their sums in threes and in twelves, in a shuffled order."""
    ranks = [finest.reshape(len(finest), -1, size).sum(2) for size in (1, 3, 12)]
    return np.random.default_rng(0).permutation(np.hstack(ranks), axis=1)


@pytest.mark.parametrize(("n_rows", "n_parts", "a"), [(200, 24, 5), (200, 24, 300), (15, 120, 0.5)])
def test_nested_subtotals(n_rows, n_parts, a):
    random = np.random.default_rng(2)
    shares = random.dirichlet(a * random.uniform(0.5, 2, n_parts), n_rows)
    with pytest.warns(TableWarning, match="is a subtotal"):
        check(every_rank(100 * shares).round(3))
    with pytest.warns(TableWarning, match="is a subtotal"):
        check(every_rank(shares * random.gamma(9, size=(n_rows, 1))), composition=False)
    with pytest.warns(TableWarning, match="is a subtotal"):
        check_count_table(
            read_counts(every_rank(random.multinomial(random.integers(500, 900, n_rows), shares)))
        )


def test_one_subtotal_is_named_with_its_parts():
    X = pd.DataFrame(AMOUNTS, columns=["sand", "silt", "clay", "peat"]).eval("fines = silt + clay")
    with pytest.warns(TableWarning, match="'fines' is a subtotal that includes the columns 'silt', 'clay',"):
        check(X)
    check(X, composition=False)


def test_subtotals_known_by_their_lineages():
    X = pd.DataFrame(AMOUNTS[:4], columns=["k__A|p__B", "k__A|p__C", "k__D|p__E", "k__A"])
    check(X)
    with pytest.warns(TableWarning, match="'k__A' is a subtotal"):
        check(X.assign(k__A=X["k__A"] + X["k__A|p__B"] + X["k__A|p__C"]))


def test_small_counts_are_pointed_to_their_estimator():
    random = np.random.default_rng(0)
    counts = random.multinomial(random.integers(20, 400, 60), SHARES)
    with pytest.warns(TableWarning, match="DirichletTreeMultinomialMixture"):
        check(counts)
    check(counts, composition=False)
    check(random.multinomial(random.integers(10**4, 10**5, 60), SHARES))


def test_real_tables_raise_no_doubt(data_folder):
    counts = ("combo", "haber", "hmp", "mite", "rnaseq", "spam_images_colour", "throat", "twins", "vaginal")
    positive = ("coffee", "fashion", "fsdd", "groundwater", "heron", "nasa", "seeds", "spam", "vo", "wine")
    paths = sorted(data_folder.glob("*/data.csv"))
    assert paths
    for path in paths:
        X = pd.read_csv(path, usecols=lambda name: not name.startswith(("label", "covariate")))
        if path.parent.name.startswith(counts):
            check_count_table(read_counts(X))
        else:
            check(X.loc[:, X.any()], composition=not path.parent.name.startswith(positive))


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
