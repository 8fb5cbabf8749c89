import pytest

from ppl_mixtures import Tree
from ppl_mixtures.tables import Columns, match_tree

NEWICK = "((a,b)L,(c,d)R);"


def named(*names):
    return Columns(names, named=True)


def test_every_form_of_tree(tmp_path):
    path = tmp_path / "tree.nwk"
    path.write_text(NEWICK)
    for tree in [NEWICK, Tree.from_newick(NEWICK), path, str(path), {"L": ["a", "b"], "R": ["c", "d"]}]:
        assert match_tree(tree, named("d", "a", "c", "b")) == Tree(
            tuple("dacb"), ("L", "R"), (1, 0, 1, 0, 2, 2)
        )


@pytest.mark.parametrize("has_names", [True, False])
def test_keywords(has_names):
    columns = Columns(("c", "a", "b"), has_names)
    assert match_tree("flat", columns).to_newick() == "(c,a,b);"
    assert match_tree("cascade", columns).to_newick() == "(c,(a,b)node1);"


def test_leaves_take_the_spelling_of_their_columns():
    tree = match_tree("((E_coli,CO)L,(Co,fe)Fe,absent);", named(" Co", "e coli", "Fe", " CO"))
    assert tree == Tree((" Co", "e coli", "Fe", " CO"), ("L", "Fe (nest)"), (1, 0, 1, 0, 2, 2))


def test_columns_without_names_are_the_leaves_by_position():
    assert match_tree("((x3,x1)L,x2);", Columns(("x1", "x2", "x3"), named=False)).leaves == ("x3", "x1", "x2")


@pytest.mark.parametrize(
    ("tree", "columns", "message"),
    [
        (
            NEWICK,
            named("a", "b", "y", "z"),
            "no leaves for the columns 'y', 'z'.*without a column are 'c', 'd'",
        ),
        (NEWICK, named("a", "A", "b"), "no leaves for the columns 'A'"),
        (NEWICK, named("w", "x", "y", "z"), "to_numpy"),
        (NEWICK, named("3", "2", "1", "0"), "to_numpy"),
        ("(Co,CO,b);", named("co", "b"), "'co' to 'Co', 'CO' is ambiguous"),
        (NEWICK, Columns(("x1", "x2"), named=False), "2 columns without names.*4 leaves"),
        ("flatt", named("a", "b"), "'flatt' is not one of 'flat', 'cascade' and 'learn'"),
        (None, named("a", "b"), "The tree is None"),
        ("learn", named("a", "b"), "needs a fit"),
    ],
)
def test_faults_are_named(tree, columns, message):
    with pytest.raises(ValueError, match=message):
        match_tree(tree, columns)


def test_a_side_that_is_only_numbered_has_no_names():
    assert match_tree(NEWICK, named("0", "1", "2", "3")).to_newick() == "(('0','1')L,('2','3')R);"
    assert match_tree(Tree.cascade(3), named("c", "a", "b")).to_newick() == "(c,(a,b)node1);"
    assert match_tree(Tree.cascade(3), named("x3", "x2", "x1")).to_newick() == "((x3,x2)node1,x1);"


def test_the_names_of_pruned_nests_stay_findable():
    assert match_tree(NEWICK, named("A", "c", "d")).leaves_under("L") == ("A",)
