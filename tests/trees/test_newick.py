import pytest

from ppl_mixtures import Tree
from ppl_mixtures.trees import newick


@pytest.mark.parametrize(
    "text",
    [
        "((a,b),c)",
        "((a:0.1,b:1e-3):.5,c:-2):0;",
        "[&R] ((a[&&NHX:S=x,y],b:[&rate=1]2)[it's (odd)],c); [end]",
        "((a,b)95:0.1,c)100;",
        "((a,b)80.5/95,c);",
        "((((a)x,b)),((c)));",
        "\ufeff(\r\n  (a ,\tb),\r\n  c\r\n);\r\n",
        "(('a',\"b\"),c)root;;",
    ],
)
def test_newick_as_tools_write_it(text):
    assert Tree.from_newick(text) == Tree.from_nested([["a", "b"], "c"])


def test_names_are_read_as_written():
    tree = Tree.from_newick("((E_coli,'it''s, (ok)')'95',(a,A)X,(12,'b c')X);")
    assert tree.branches == ("E_coli", "it's, (ok)", "a", "A", "12", "b c", "95", "node1", "node2")


def test_a_path(tmp_path):
    path = tmp_path / "tree (copy).nwk"
    path.write_text("((é,b)L,c);\n", encoding="utf-8-sig")
    assert Tree.from_newick(path).branches == Tree.from_newick(str(path)).branches == ("é", "b", "c", "L")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((a,b),a);", "'a' more than once"),
        ("(a,b);\n(a,b);", "line 2, column 1.*several trees"),
        ("((a,b),c", r"1 '\(' still open"),
        ("(a,b));", "column 6.*outside all brackets"),
        ("(a,b),c;", "column 6.*outside all brackets"),
        ("(a,\n b c);", "line 2, column 4: 'c' follows another name"),
        ("(a,b,);", "column 6.*has no name"),
        ("(a,:1);", "has no name"),
        ("(a,'');", r"leaves\[1\] is ''"),
        ("((a,b)(c,d));", r"column 7.*found '\('"),
        ("(a:x,b);", "expected a branch length but found 'x'"),
        ("(a:0,5,b:0,3);", "0,5 seems to have a decimal comma"),
        ("(a,'b);", "column 4: a quote opens"),
        ("(a,[note b);", "found the end"),
        ("(a,note]b);", "stray"),
        ("#NEXUS begin trees; tree t = (a,b); end;", "NEXUS"),
        ("(a);", "at least 2 leaves"),
        ("absent.nwk", "'absent.nwk' is neither Newick text"),
        ("", "neither Newick text"),
        (None, "None is neither"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        Tree.from_newick(text)


def test_the_nesting_limit(monkeypatch):
    monkeypatch.setattr(newick, "MAX_NESTING", 3)
    assert Tree.from_newick("(((a,b)));").leaves == ("a", "b")
    with pytest.raises(ValueError, match=r"3 brackets deep.*from_nested"):
        Tree.from_newick("((((a,b))));")
