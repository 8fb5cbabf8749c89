import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ppl_mixtures import TableWarning, Tree

pytestmark = pytest.mark.filterwarnings("error::ppl_mixtures.TableWarning")

ROWS = [["P", "G", "a"], ["Q", "H", "b"], ["P", "G", "c"], ["P", None, "d"], ["Q", "H", "e"]]
FRAME = pd.DataFrame(ROWS, columns=["phylum", "genus", "otu"])


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        FRAME,
        FRAME.set_index("otu"),
        FRAME.set_index("otu").rename_axis(None),
        FRAME.set_axis([4, 9, 2, 7, 5]),
        FRAME.convert_dtypes(),
        FRAME.assign(empty=np.nan).reindex(range(7)),
        FRAME.replace({"P": " P "}),
        *(FRAME.fillna(unknown) for unknown in ["", "g__", "NA", "Unclassified"]),
        pl.DataFrame(ROWS, schema=list(FRAME), orient="row"),
    ],
)
def test_tables_as_people_have_them(table):
    tree = Tree.from_taxonomy(table)
    assert tree.leaves == ("a", "b", "c", "d", "e")
    assert tree.to_newick() == "(((a,c)G,d)P,(b,e)H);"


def test_a_name_under_two_parents_makes_two_nests():
    rows = [
        ["P", "G", "a"],
        ["P", "G", "b"],
        ["P", "H", "c"],
        ["Q", "G", "d"],
        ["Q", "G", "e"],
        ["Q", "", "f"],
    ]
    tree = Tree.from_taxonomy(pd.DataFrame(rows, columns=FRAME.columns))
    assert tree.to_newick() == "(((a,b)'G (genus in P)',c)P,((d,e)'G (genus in Q)',f)Q);"


def test_a_name_at_two_ranks():
    rows = [["P", "P", "a"], ["P", "P", "b"], ["P", "", "c"], ["Q", "Q", "d"], ["Q", "Q", "e"]]
    tree = Tree.from_taxonomy(pd.DataFrame(rows, columns=FRAME.columns))
    assert tree.to_newick() == "(((a,b)'P (genus in P)',c)'P (phylum)',(d,e)Q);"


def test_a_named_index_of_integers_holds_the_leaves():
    table = FRAME.assign(otu=[11, 12, 13, 14, 15]).set_index("otu")
    assert Tree.from_taxonomy(table).leaves == ("11", "12", "13", "14", "15")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME[["otu", "phylum"]], "repeats the leaves 'P', 'Q' in 'phylum'.*set_index"),
        (FRAME[["otu", "genus"]], "Row 3 .* no leaf name in 'genus'"),
        (FRAME.fillna("K")[["genus", "phylum", "otu"]], "'phylum' is broader than 'genus'"),
        (FRAME.set_index("otu").assign(identity=0.9), "0.9 in 'identity'"),
        (FRAME.set_axis(["Genus", "Phylum", "otu"], axis=1), "'Phylum' is broader than 'Genus'"),
        (
            [["K", "G", "P", "a"], ["K", "H", "P", "b"], ["K", "I", "Q", "c"], ["K", "", "", "d"]],
            "'rank 3' is broader",
        ),
        (["P;G", "P;G", "P;H"], "repeats the leaves 'P;G'"),
        (FRAME.set_index(["phylum", "genus"]), "reset_index"),
        (pd.DataFrame({"one": ["P;G", "P;H"], "two": ["Q;G", "P;H"]}, ["a", "b"]), "different lineages"),
        ([["P", "a"], ["b"]], "equal length"),
        ("taxonomy.csv", "got a str"),
    ],
)
def test_faults_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_taxonomy(table)


STYLES = {
    "QIIME 1": lambda ranks: "; ".join(
        f"{p}__{taxon}" for p, taxon in zip("kpcg", [*ranks, "", ""], strict=False)
    ),
    "QIIME 2": lambda ranks: "; ".join(map("{}__{}".format, "dpc", ranks)),
    "collapsed": lambda ranks: ";".join([*map("{}__{}".format, "dpc", ranks), "__", "__"][:4]),
    "mothur": lambda ranks: "".join(f'"{t}"({len(ranks) + 90});' for t in [*ranks, "Bacteria_unclassified"]),
    "MetaPhlAn": lambda ranks: "|".join(map("{}__{}".format, "kpc", ranks)),
    "SILVA": lambda ranks: ";".join(ranks) + ";",
    "SILVA for QIIME": lambda ranks: ";".join(f"D_{i}__{taxon}" for i, taxon in enumerate(ranks)),
    "SINTAX": lambda ranks: ",".join(f"{p}:{t}(0.9{len(ranks)})" for p, t in zip("dpc", ranks, strict=False)),
    "USEARCH": lambda ranks: "seq;tax=" + ",".join(map("{}:{}".format, "dpc", ranks)) + ";",
    "R names": lambda ranks: ".".join(map("{}__{}".format, "kpc", ranks)),
}
LINEAGES = {
    "a": ["Bacteria", "Firmicutes", "Bacilli"],
    "b": ["Bacteria", "Proteobacteria", "Escherichia/Shigella group"],
    "c": ["Bacteria", "Firmicutes", "Bacilli"],
    "d": ["Bacteria", "Proteobacteria"],
    "e": ["Bacteria"],
}


@pytest.mark.parametrize("style", STYLES)
def test_lineages_as_tools_write_them(style):
    whole = pd.Series({leaf: STYLES[style](ranks) for leaf, ranks in LINEAGES.items()})
    table = pd.DataFrame({"Feature ID": whole.index, "Size": 7, "Taxon": whole.array, "Confidence": 0.98})
    forms = [
        whole,
        whole.to_dict(),
        table,
        table.set_index("Feature ID"),
        table[["Taxon", "Feature ID"]].to_numpy(),
    ]
    if style not in ("USEARCH", "R names"):
        split = whole.str.split("[;|,]", expand=True, regex=True)
        forms += [split, split.assign(Confidence=0.98), whole.str.split("[;|,]", regex=True)]
    for form in forms:
        tree = Tree.from_taxonomy(form)
        assert tree == Tree(tuple("abcde"), tree.nests, (0, 1, 0, 1, 2, 2, 2))
        assert tree.leaves_under("Firmicutes") == tree.leaves_under("Bacilli") == ("a", "c")


def test_lineages_can_be_their_own_leaves():
    names = ["k__B|p__F|s__x", "k__B|p__P|s__y", "k__B|p__F|s__z"]
    profile = pd.DataFrame(
        {"clade_name": names, "NCBI_tax_id": ["2|3|4", "2|5|6", "2|3|7"], "share": [0.5, 1e-5, 0.2]}
    )
    for form in (names, pd.Index(names), pd.Series(names), profile, profile.set_index("clade_name")):
        tree = Tree.from_taxonomy(form)
        assert (tree.leaves, tree.nests, tree.find("y")) == (tuple(names), ("p__F",), names[1])
    with pytest.warns(TableWarning, match="every rank"):
        Tree.from_taxonomy(["k__B", "k__B|p__F", "k__B|p__P", *names])


def test_a_sintax_file_is_cut_where_its_confidence_ends():
    text = (
        "a;size=9\td:B(1.00),p:F(0.99)\t+\td:B,p:F\n"
        "b;size=4\td:B(1.00),p:F(0.97)\t+\td:B,p:F\n"
        "c;size=2\td:B(1.00),p:F(0.31)\t-\td:B\n"
    )
    tree = Tree.from_taxonomy(pd.read_csv(io.StringIO(text), sep="\t", header=None))
    assert tree.leaves_under("F") == ("a;size=9", "b;size=4")


def test_the_taxonomy_of_a_biom_table():
    import biom

    metadata = [{"taxonomy": ranks} for ranks in LINEAGES.values()]
    table = biom.Table(np.ones((5, 2)), list(LINEAGES), ["s1", "s2"], metadata)
    assert Tree.from_taxonomy(table).to_newick() == "((a,c)Bacilli,(b,d)Proteobacteria,e);"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": "B F x", "b": "B F y", "c": "B P z"}, "flat"),
        (["a", "b", "c"], "flat"),
        ({"Feature ID": "Taxon", "a": "k__B;p__F", "b": "k__B;p__P"}, "'Taxon' does not begin"),
        (FRAME.set_index("otu").assign(reads=[5, 5, 9, 2, 9]), "numbers in 'reads'"),
        (pd.DataFrame({"top": list("KKL"), "rest": ["P;G", "P;H", "Q;I"]}, list("abc")), "ignores 'top'"),
    ],
)
def test_a_doubtful_tree_is_not_silent(table, message):
    with pytest.warns(TableWarning, match=message):
        Tree.from_taxonomy(table)


@pytest.mark.parametrize("name", ["hmp_body_sites", "vaginal_cst"])
def test_real_taxonomies_whole_and_split(data_folder, name):
    ranks = pd.read_csv(data_folder / name / "taxonomy.csv", index_col=0)
    split, whole = Tree.from_taxonomy(ranks), Tree.from_taxonomy(ranks.fillna("").agg(";".join, axis=1))
    assert split.parents == whole.parents
    assert split.leaves_under("Firmicutes") == tuple(ranks.index[ranks["Phylum"] == "Firmicutes"])
