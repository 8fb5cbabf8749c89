import itertools

import pytest

from ppl_mixtures import Tree
from ppl_mixtures.trees import newick


@pytest.mark.parametrize(
    "text",
    [
        "((a,b),c)",
        "((a," + "[note] " * 1200 + "b),[a [nested] note]c);",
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
        ("(a,[note b);", "column 4: a comment opens"),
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


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 7, 11, 40])
def test_lines_may_be_wrapped_anywhere(width, ending):
    text = "((Ginkgo:1.25e-3,'it''s a fern':0.5[&rate=2])Plants:12.5,(Homo_sapiens,Pan)95.5/100:1);"
    wrapped = ending.join(text[i : i + width] for i in range(0, len(text), width))
    assert Tree.from_newick(wrapped).branches == (
        "Ginkgo",
        "it's a fern",
        "Homo_sapiens",
        "Pan",
        "Plants",
        "node1",
    )


@pytest.mark.parametrize(
    ("piece", "message"), [("(", "brackets deep"), ("[", "never closes"), ("a,", "100,000 leaves")]
)
def test_huge_text_is_refused_without_reading_it_all(piece, message, monkeypatch):
    tokens, count = newick._tokens, itertools.count()
    monkeypatch.setattr(
        newick, "_tokens", lambda text: (token for token, _ in zip(tokens(text), count, strict=False))
    )
    with pytest.raises(ValueError, match=message):
        Tree.from_newick("(" + piece * 5_000_000)
    assert next(count) < 250_000
