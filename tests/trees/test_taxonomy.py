import numpy as np
import pandas as pd
import polars as pl
import pytest

from ppl_mixtures import Tree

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
        (FRAME.set_index("otu").assign(confidence=0.9), "0.9 in 'confidence'"),
        (FRAME.set_index(["phylum", "genus"]), "reset_index"),
        (pd.DataFrame({"taxon": ["P; G", "P; H"]}, index=["a", "b"]), "whole lineage, 'P; G'.*split"),
        ([["P", "a"], ["b"]], "equal length"),
        ("taxonomy.csv", "got a str"),
    ],
)
def test_faults_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_taxonomy(table)
