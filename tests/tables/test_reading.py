import io
import tracemalloc
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from ppl_mixtures import TableWarning
from ppl_mixtures.tables import Columns, check_fit_table, read_counts, read_table

pytestmark = pytest.mark.filterwarnings("error::ppl_mixtures.TableWarning")

ROWS = [[1, 2, 0], [4, 5, 6]]
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])
NAMED = Columns(("a", "b", "c"), named=True)
UNNAMED = Columns(("x1", "x2", "x3"), named=False)


def csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "X",
    [
        ROWS,
        np.array(ROWS, np.uint8),
        np.array(ROWS, np.float16),
        np.array(ROWS, ">f8"),
        np.array(ROWS, object),
        np.ma.array(ROWS),
        jnp.array(ROWS),
        [["1", " 2.0 ", "0"], [Decimal(4), "5e0", 6]],
    ],
)
def test_unnamed_input(X):
    table = read_table(X)
    assert (table.values.tolist(), table.columns, table.kept) == (ROWS, UNNAMED, None)
    assert table.values.dtype in (np.float32, np.float64)


@pytest.mark.parametrize(
    "X",
    [
        *(FRAME.astype(dtype) for dtype in [int, "float32", "Int64", "Float32", object, str]),
        *(
            pl.DataFrame(FRAME.to_dict("list")).cast(kind)
            for kind in [pl.Int32, pl.Float32, pl.String, pl.Decimal(9, 2)]
        ),
        FRAME.to_records(index=False),
        csv("a,b,c,,\n1,2,0,,\n,,,,\n4,5,6,,\n"),
        csv(",a,b,c\n,1,2,0\n , , , \n,4,5,6\n"),
        csv("a,b,c\n1,2,0\n,,\n4,5,6\n").convert_dtypes(),
        pl.read_csv(b"a,b,c,,\n1,2,0,,\n,,,,\n4,5,6,,\n"),
    ],
)
def test_named_input(X):
    table = read_table(X)
    assert (table.values.tolist(), table.columns) == (ROWS, NAMED)


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [2, 4, 3], ["1", "2", "3"], ["0.063", "0.125", "0.25"], ["4695", "98", "77"]]
)
def test_numbers_can_be_names(labels):
    assert read_table(FRAME.set_axis(labels, axis=1)).columns == Columns(tuple(map(str, labels)), named=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memmap_is_checked_in_bounded_memory(tmp_path, dtype):
    X = np.memmap(tmp_path / "X", dtype, "w+", shape=(200_000, 20))
    X[:] = np.random.default_rng(0).random(X.shape, dtype)
    tracemalloc.start()
    table = read_table(X)
    check_fit_table(table, composition=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.shares_memory(table.values, X)
    assert table.values.dtype == dtype
    assert peak < X.nbytes / 4
    X[[5, 150_000]] = np.nan
    assert np.flatnonzero(~read_table(X).kept).tolist() == [5, 150_000]
    X[199_999, 3] = -1
    with pytest.raises(ValueError, match="-1 at row 199999, column 3"):
        read_table(X)


def test_results_go_back_on_the_rows_of_the_input():
    table = read_table(csv("id,a,b\nS1,1,2\nS2,,\nS3,3,4\n", index_col=0))
    assert table.kept.tolist() == [True, False, True]
    assert table.describe_row(1) == "row 2 (index 'S3')"
    assert read_table(FRAME).describe_row(1) == "row 1"
    labels = table.realign(np.array([0, 1], np.int32), -1)
    assert (labels.tolist(), labels.dtype) == ([0, -1, 1], np.int32)
    assert table.realign(["x", "y"], None).tolist() == ["x", None, "y"]
    np.testing.assert_array_equal(table.realign([[1, 0], [0, 1]], np.nan), [[1, 0], [np.nan] * 2, [0, 1]])


@pytest.mark.parametrize(
    ("X", "like"),
    [
        (FRAME, NAMED),
        (FRAME[["c", "a", "b"]], NAMED),
        (csv("B, c ,A,\n2,0,1,\n5,6,4,\n"), NAMED),
        (ROWS, NAMED),
        (ROWS, UNNAMED),
        (FRAME, UNNAMED),
        (pd.DataFrame(ROWS), NAMED),
        (FRAME[["c", "a", "b"]], Columns(NAMED.names, named=False)),
    ],
)
def test_columns_are_matched_to_the_fitted_ones(X, like):
    table = read_table(X, like=like)
    assert (table.values.tolist(), table.columns) == (ROWS, like)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1]], r"X has 1 features, but \w+ is expecting 3 features as input.*'a', 'b', 'c'"),
        (FRAME[["a", "c"]], "lacks the columns 'b'"),
        (FRAME.assign(site="x"), "unknown columns 'site'"),
        (FRAME.rename(columns={"b": "z"}), "lacks the columns 'b'.*'z'"),
        (FRAME.add_prefix("part "), "to_numpy"),
        (FRAME.set_axis(["s1", "s2"]).T, "transposed"),
        (FRAME[["c", "a", "b"]].replace(6, -6), "row 1, column 'c'"),
    ],
)
def test_other_columns_than_the_fitted_ones(X, message):
    with pytest.raises(ValueError, match=message):
        read_table(X, like=NAMED)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-999", "Negative values in data: X has -999"),
        ("inf", "X has inf"),
        ("", r"missing value \(NaN\)"),
        (" ", r"missing value \(NaN\)"),
        ("0,5", "'0,5'.*has a decimal comma"),
        ("1,234", "'1,234'.*decimal comma or a thousands separator"),
        ("1,234.5", "has a thousands separator"),
        ("1 234", "has a thousands separator"),
        ("12 %", "percent signs"),
        ("<0.01", "detection limit has no meaning"),
        ("n.d.", "not detected, write 0.*not measured"),
        ("-", "write 0"),
        ("5 mg", "Remove the unit"),
        ("1_0", "not a number"),
        ("see note", "Correct the cell"),
    ],
)
def test_a_bad_cell_is_named(cell, message):
    with pytest.raises(ValueError, match=message) as error:
        read_table(csv(f'id,sand,clay\nS1,1,2\nS2,3,"{cell}"\n', index_col=0))
    assert "row 1 (index 'S2'), column 'clay'" in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,site\n1,2,x\n", "column 'site'.*drop it"),
        ("a,b,ill\n1,2,True\n", "column 'ill'.*drop it"),
        ("a;b\n1;2\n", "sep=';'"),
        ("a;b\n1,5;2,5\n", "sep=';'"),
        ("a, %;b, %\n1,5;2,5\n", "sep=';'"),
        ("a\tb\n1\t2\n", r"sep='\\t'"),
        ("Survey,,\na,b,c\n1,2,3\n", "title.*skiprows"),
        ("Survey\na,b,c\n1,2,3\n", "title.*skiprows"),
        ("Survey,2020\na,b\n1,2\n", "whole row is text"),
        ("a,b\nmg,-\n1,2\n", "whole row is text"),
        ("a,b\n1,2\na,b\n3,4\n", "row 1.*repeats the header"),
        ("a,b,a \n1,2,3\n", "duplicate column names: 'a'"),
        (",a,b\nS1,1,2\n", "'Unnamed: 0'.*index_col="),
        ("a,b\n1,2,\n3,4,\n", "column 'b'.*index_col=False"),
        ("a,b\n1,2\n0,0\n", "all zero in row 1"),
        ("a,b\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        ("a\n1\n", r"1 feature\(s\)"),
    ],
)
def test_a_misread_file_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read_table(csv(text))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1, 2, 3], "Reshape your data"),
        (FRAME["a"], "Reshape your data"),
        (np.ones((2, 2, 2)), r"\(2, 2, 2\)"),
        (None, "2-D table"),
        (range(3), "X is a range"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 2 is required."),
        (np.ones((3, 1), complex), "Complex data not supported"),
        (scipy.sparse.csr_array(ROWS), "sparse.*toarray"),
        (np.ma.masked_equal(ROWS, 5), "missing value .* row 1, column 1"),
        (np.full((2, 2), 3e38, np.float32), "too large"),
        ([[1, 2], [3]], "Row 1 of X has 1 values"),
        ([FRAME.iloc[0]], "pandas.DataFrame"),
        ({"a": [1], "b": [2]}, "pandas.DataFrame"),
        ("data.csv", "read_csv"),
        (FRAME.set_axis(["a", "b", "a"], axis=1), "duplicate column names: 'a'"),
        (FRAME.astype({"b": "category"}), "categories in column 'b'"),
        (FRAME.assign(day=pd.Timestamp("2020-01-01")), "column 'day'.*dates"),
        (pl.DataFrame({"a": [1, None], "b": [2, 3]}), "missing value .* row 1, column 'a'"),
        (pl.LazyFrame({"a": [1], "b": [2]}), "collect"),
    ],
)
def test_what_is_no_table_of_numbers(X, message):
    with pytest.raises(ValueError, match=message):
        read_table(X)


def test_a_dict_in_a_cell_is_a_type_error():
    with pytest.raises(TypeError, match=r"row 0, column 1.*argument must be .* string.* number"):
        read_table(np.array([[1, {"a": 1}]], object))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,5,2,5\n3,0,4,5\n", "decimal commas split"),
        ("a,b,a\n1,2,3\n", "'a' and 'a.1'.*duplicate"),
        (",a,b\n0,1,2\n", "'Unnamed: 0'.*index_col=0"),
        ("a,b,\n1,2,3\n", "without a name, 'Unnamed: 2'"),
        ("0.3,0.3,0.4\n0.2,0.5,0.3\n0.4,0.1,0.5\n", "header=None"),
        ("5,0,0\n3,1,2\n8,0,1\n", "header=None"),
    ],
)
def test_a_guess_about_a_file_is_only_a_warning(text, message):
    with pytest.warns(TableWarning, match=message):
        table = read_table(csv(text))
    np.testing.assert_array_equal(table.values, csv(text))


@pytest.mark.parametrize(
    "read", [csv, lambda text: pl.read_csv(text.encode()), lambda text: csv(text).convert_dtypes()]
)
def test_missing_and_censored_cells(read):
    text = "a,b,c\n1,<0.05,\n,,\n< 2e-1,NA,3\n\u22640.5,<LOD,4\nbdl,<=1,5\n"
    table = read_table(read(text), missing=True, like=Columns(("c", "a", "b"), named=True))
    nan = np.nan
    np.testing.assert_array_equal(table.values, [[nan, 1, 0], [3, 0, nan], [4, 0, 0], [5, 0, 0]])
    np.testing.assert_array_equal(
        table.limits, [[nan, nan, 0.05], [nan, 0.2, nan], [nan, 0.5, nan], [nan, nan, 1]]
    )
    assert table.kept.tolist() == [True, False, True, True, True]


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, ""])
def test_a_missing_cell_is_an_error_in_counts(blank):
    X = pd.DataFrame([[1, blank], [2, 3]], columns=["a", "b"], dtype=object)
    table = read_table(X, missing=True)
    np.testing.assert_array_equal(table.values, [[1, np.nan], [2, 3]])
    assert table.limits is table.kept is None
    with pytest.raises(ValueError, match=r"missing value .* row 0, column 'b'"):
        read_counts(X)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["n.d.", 1], "not detected, write 0"),
        (["<0,05", 1], "decimal comma"),
        (["<0", 1], "not a number"),
        ([">100", 1], "above a limit"),
        ([-999, None], "-999.*write NaN"),
        ([np.inf, None], "has inf"),
        (["<1", None], "all zero in row 1"),
    ],
)
def test_what_is_refused_beside_missing_cells(row, message):
    with pytest.raises(ValueError, match=message):
        read_table(pd.DataFrame([[1, 2], row]), missing=True)


def field_objects():
    import anndata
    import biom
    import xarray

    frame = FRAME.set_axis(["s1", "s2"]).astype(float)
    dense, compressed = anndata.AnnData(frame), anndata.AnnData(frame)
    compressed.X = scipy.sparse.csr_matrix(frame.to_numpy())
    observed = biom.Table(frame.to_numpy().T, list(frame), list(frame.index))
    return dense, compressed, observed, xarray.DataArray(frame), frame.astype(pd.SparseDtype(float, 0))


def test_the_containers_of_other_packages():
    backwards = Columns(("c", "b", "a"), named=True)
    for X in field_objects():
        table, counts = read_table(X), read_counts(X, like=backwards)
        assert (table.values.tolist(), table.columns, list(table.index)) == (ROWS, NAMED, ["s1", "s2"])
        assert counts.values.toarray()[:, ::-1].tolist() == ROWS


def test_sparse_counts_are_left_as_they_were():
    X = scipy.sparse.csr_array(([0.0, 2.0, 1.0], [0, 1, 1], [0, 3]), shape=(1, 2))
    assert read_counts(X).values.toarray().tolist() == [[0, 3]]
    assert X.data.tolist() == [0, 2, 1]


def test_lineage_names_are_not_taken_for_repeats():
    assert read_table(csv("B.1,B.1.1,B.1.1.7\n1,2,3\n")).columns.names == ("B.1", "B.1.1", "B.1.1.7")
