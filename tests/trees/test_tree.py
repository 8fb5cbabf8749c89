import html
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy

from ppl_mixtures import Tree

TREE = Tree.from_nested({"L": ["a", "b"], "R": ["c", {"S": ["d", "e"]}]})
ODD_NAMES = [*"(),:;'\"[]", "it's", "''", "a b", "a_b", " a", "95", "1e3", "a\nb", "<b>", "é", "[x]y", "nan"]


def random_tree(seed):
    rng = np.random.default_rng(seed)
    names = iter(rng.permutation(ODD_NAMES + [f"n{i}" for i in range(20)]).tolist())
    groups = [next(names) for _ in range(rng.integers(3, 20))]
    while len(groups) > 3:
        size = rng.integers(2, min(5, len(groups)))
        start = rng.integers(len(groups) - size + 1)
        groups[start : start + size] = [{next(names): groups[start : start + size]}]
    return Tree.from_nested(groups), rng


def clades(tree):
    """The leaves under each nest, found by walking up from every leaf."""
    found = {nest: set() for nest in tree.nests}
    for leaf, node in zip(tree.leaves, tree.parents, strict=False):
        while node < len(tree.nests):
            found[tree.nests[node]].add(leaf)
            node = tree.parents[len(tree.leaves) + node]
    return found


@pytest.mark.parametrize("seed", range(25))
def test_random_trees(seed):
    tree, rng = random_tree(seed)
    assert Tree.from_newick(tree.to_newick()) == tree
    tree = tree.with_leaf_order([tree.leaves[i] for i in rng.permutation(len(tree.leaves))])
    assert Tree.from_newick(tree.to_newick()).with_leaf_order(tree.leaves) == tree

    under = {**clades(tree), **{leaf: {leaf} for leaf in tree.leaves}}
    expected = np.zeros_like(tree.delta())
    for branch, (name, node) in enumerate(zip(tree.branches, tree.parents, strict=True)):
        expected[node, tree.parents[:branch].count(node)] = [leaf in under[name] for leaf in tree.leaves]
    np.testing.assert_array_equal(tree.delta(), expected)

    for nest, leaves in clades(tree).items():
        assert tree.subtree(nest) == tree.prune([leaf for leaf in tree.leaves if leaf in leaves])

    kept = tree.leaves[: rng.integers(2, len(tree.leaves) + 1)][::-1]
    pruned = tree.prune(kept)
    left = {frozenset(leaves.intersection(kept)) for leaves in clades(tree).values()}
    assert pruned.leaves == kept
    assert set(map(frozenset, clades(pruned).values())) == {c for c in left if 1 < len(c) < len(kept)}


def test_a_deep_cascade_needs_no_recursion():
    tree = Tree.cascade(10_000)
    assert tree.prune(tree.leaves[::2]).parents == Tree.cascade(5_000).parents
    assert tree.subtree("node2").to_newick() == "(x9998,(x9999,x10000)node1);"
    assert Tree.from_newick(tree.to_newick()) == tree
    assert len(str(tree)) < 10_000
    assert repr(tree) == "<Tree of 10,000 leaves and 9,998 nests: 'x1', 'x2', 'x3' and 9,997 more>"
    with pytest.raises(ValueError, match=r"\(9999, 2, 10000\).*tree.layout"):
        tree.delta()


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Index, pd.Series, iter])
def test_names_come_in_any_sequence(kind):
    assert Tree.flat(kind(["a", "b", "c"])).to_newick() == "(a,b,c);"
    assert Tree.cascade(kind(["a", "b", "c"])).to_newick() == "(a,(b,c)node1);"
    assert Tree.from_nested([{"L": kind(["a", "b"])}, "c"]).to_newick() == "((a,b)L,c);"
    assert Tree.flat(kind([3, 1])).leaves == ("3", "1")


def test_single_children_are_skipped_and_names_kept():
    assert Tree.from_nested({"L": [["a", "b"]], "R": "c"}).to_newick() == "((a,b)L,c);"
    assert Tree.from_nested([["node1", "b"], "c"]).nests == ("node2",)


@pytest.mark.parametrize(
    ("build", "argument", "message"),
    [
        (Tree.flat, "abc", "list of leaf names.*'abc'"),
        (Tree.flat, None, "list of leaf names.*None"),
        (Tree.flat, 3.0, "list of leaf names.*3.0"),
        (Tree.flat, {"a", "b"}, "set has no order"),
        (Tree.flat, ["a", np.nan], "Leaf 2 is nan"),
        (Tree.flat, [["a", "b"], "c"], "Leaf 1 is .* not a name"),
        (Tree.flat, ["a", "b", "a"], "'a' more than once"),
        (Tree.flat, pd.DataFrame({"a": [1], "b": [2]}), "columns"),
        (Tree.flat, 10**9, "100,000 leaves"),
        (Tree.cascade, ["a"], "at least 2 leaves.* has 1"),
        (Tree.cascade, [], "at least 2 leaves.* has 0"),
        (Tree.from_nested, "(a,b);", "from_newick"),
        (Tree.from_nested, [["a"]], "at least 2 leaves.* has 1"),
        (Tree.from_nested, [], "empty list"),
        (Tree.from_nested, {"L": [], "R": ["a", "b"]}, "empty list or dict in nest 'L'"),
        (Tree.from_nested, {"L": {}, "R": ["a", "b"]}, "empty list or dict in nest 'L'"),
        (Tree.from_nested, {"L": None, "R": ["a", "b"]}, "leaf in nest 'L' is None"),
        (Tree.from_nested, [{"a", "b"}, "c"], "set has no order"),
        (TREE.prune, ["a", "z"], "no leaves 'z'"),
        (TREE.prune, ["a", "a"], "'a' are listed more than once"),
        (TREE.prune, ["a"], "at least 2"),
        (TREE.subtree, "z", "no nest or leaf 'z'; its nests are 'L', 'S', 'R'"),
        (TREE.subtree, "a", "the single leaf 'a'"),
        (TREE.with_leaf_names, ["a", "b"], "2 names for 5 leaves"),
        (Tree.of, 3, "The tree is a int"),
        (Tree.of, np.ones((2, 4)), "numpy.ndarray.*from_linkage"),
        (Tree.of, pd.Series({"a": "P;G", "b": "P;H"}), "Series.*from_taxonomy"),
        (Tree.of, {"a", "b"}, "The tree is a set"),
        (TREE.with_leaf_order, ["a", "b", "c"], "lacks 'd', 'e'"),
    ],
)
def test_bad_arguments_are_named(build, argument, message):
    with pytest.raises(ValueError, match=message):
        build(argument)


@pytest.mark.parametrize(
    ("leaves", "nests", "parents", "message"),
    [
        ("ab", (), (0, 0), "leaves must be a sequence"),
        (("a", 1), (), (0, 0), r"leaves\[1\] is 1"),
        (("a", ""), (), (0, 0), r"leaves\[1\] is ''"),
        (("a", "b"), (), (0, 0.5), r"parents\[1\] is 0.5"),
        (("a", "b"), (), (0,), "2 branches but 1 parents"),
        (("a", "b"), (), (0, -1), "parent of 'b' is -1"),
        (("a", "b"), (), (0, 1), "parent of 'b' is 1"),
        (("a", "b", "c"), ("L",), (0, 1, 1, 0), "parent of 'L' is 0"),
        (("a", "b", "c"), ("L",), (0, 1, 1, 1), "'L' needs at least 2 children"),
        (("a", "b", "c"), ("L",), (0, 0, 0, 1), "'root' needs at least 2 children"),
        (("a", "b", "c"), ("a",), (0, 0, 1, 1), "'a' more than once"),
    ],
)
def test_the_constructor_validates(leaves, nests, parents, message):
    with pytest.raises(ValueError, match=message):
        Tree(leaves, nests, parents)


def test_the_constructor_takes_what_a_file_holds():
    loaded = Tree(np.array(TREE.leaves), list(TREE.nests), np.array(TREE.parents))
    assert {loaded} == {TREE}
    assert json.dumps(loaded.parents) == "[0, 0, 2, 1, 1, 3, 2, 3]"


def test_a_pickle_leaves_the_hash_of_this_process_behind():
    tree = Tree.cascade(4)
    before = pickle.dumps(tree)
    assert pickle.loads(before) in {tree}
    assert pickle.dumps(tree) == before


def test_drawing():
    assert repr(TREE) == "<Tree ((a,b)L,(c,(d,e)S)R);>"
    assert str(TREE).splitlines() == [
        "root (5 leaves)",
        "├─ L (2 leaves)",
        "│  ├─ a",
        "│  └─ b",
        "└─ R (3 leaves)",
        "   ├─ c",
        "   └─ S (2 leaves)",
        "      ├─ d",
        "      └─ e",
    ]
    assert str(Tree.flat(1000)).splitlines()[-2:] == ["├─ x60", "└─ ... 940 more"]


def test_names_stay_text_in_html():
    tree = Tree.flat(["<b>bold</b>", "a&b"])
    assert "<b>" not in tree._repr_html_()
    assert str(tree) in html.unescape(tree._repr_html_())


def test_a_linkage_gives_scipys_clusters():
    linkage = hierarchy.linkage(np.random.default_rng(0).random((12, 3)), "average")
    tree = Tree.from_linkage(linkage, [f"p{i}" for i in range(12)])
    _, nodes = hierarchy.to_tree(linkage, rd=True)
    assert tree.leaves == tuple(f"p{i}" for i in range(12))
    assert set(map(frozenset, clades(tree).values())) == {
        frozenset(f"p{i}" for i in node.pre_order()) for node in nodes[12:-1]
    }


@pytest.mark.parametrize(
    ("linkage", "message"),
    [
        ([[0, 1, 1, 2]], r"has shape \(2, 4\).*X.T"),
        ([[0, 1, 1, 2], [1, 3, 2, 3]], "Row 1 .* joins 1 and 3"),
        ([[1, 2, 1, 2], [3, 4, 2, 3]], "Row 1 .* joins 3 and 4"),
        ([[0, 0.5, 1, 2], [2, 3, 2, 3]], "Row 0 .* joins 0 and 0.5"),
    ],
)
def test_a_bad_linkage_is_named(linkage, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_linkage(linkage, ["a", "b", "c"])


def test_the_names_of_skipped_nodes_stay_findable():
    tree = Tree.from_newick("((((a,b)c__Bacilli)p__Firmicutes,((c)Akkermansia)Verruco,(d,(e,f)X)X)Bacteria);")
    for same in (tree, pickle.loads(pickle.dumps(tree)), tree.with_leaf_order(list("abcdef"))):
        assert same.names_of("Firmicutes") == ("p__Firmicutes", "c__Bacilli")
        assert same.subtree("Firmicutes").leaves == ("a", "b")
        assert same.leaves_under("Verruco") == ("c",)
        assert same.subtree("Bacteria") == tree
    assert "c__Bacilli (2 leaves; also p__Firmicutes)" in str(tree)
    assert tree.prune(["a", "c"]).names_of("a") == ("p__Firmicutes", "c__Bacilli", "a")
    with pytest.raises(ValueError, match=r"several branches.*'node1', 'node2'"):
        tree.find("X")
    with pytest.raises(ValueError, match="alias"):
        Tree(("a", "b"), (), (0, 0), (("name", "c"),))


def test_the_trees_of_other_packages():
    import dendropy
    import skbio
    from Bio import Phylo

    text = "(((a:1,b:2)L:1)P,((c,d)95,'e f')R)top;"
    theirs = [
        skbio.TreeNode.read([text]),
        dendropy.Tree.get(data=text, schema="newick"),
        dendropy.Tree.get(data=text, schema="newick", suppress_internal_node_taxa=False).seed_node,
        Phylo.read(io.StringIO(text), "newick"),
        Phylo.read(io.StringIO(text), "newick").root,
    ]
    for tree in map(Tree.of, theirs):
        assert tree.to_newick() == "((a,b)L,((c,d)node1,'e f')R);"
        assert tree.find("P") == "L"
    assert Tree.of(theirs[0].find("R")).leaves == ("c", "d", "e f")
    with pytest.raises(ValueError, match="leaf without a name"):
        Tree.of(skbio.TreeNode.read(["(a,,b);"]))
