import subprocess
import sys

from ppl_mixtures.datasets import load_olive_oil


def test_olive_oil():
    oils = load_olive_oil()
    assert oils.data.shape == (572, 8)
    assert oils.data.iloc[0].tolist() == [10.75, 0.75, 2.26, 78.23, 6.72, 0.36, 0.6, 0.29]
    assert (oils.data == 0).any(axis=1).sum() == 37
    assert (oils.region.nunique(), oils.area.nunique()) == (3, 9)
    assert oils.tree.leaves == tuple(oils.data.columns)
    assert oils.tree.subtree("polyunsaturated").leaves == ("linoleic", "linolenic")
    assert "Forina" in oils.DESCR


def test_importing_loads_no_table_library():
    check = (
        "import sys, ppl_mixtures.datasets, ppl_mixtures.tables;"
        "assert not {'pandas', 'sklearn', 'dendropy', 'narwhals'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
