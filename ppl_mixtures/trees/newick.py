"""Reads and writes Newick text.

DendroPy splits the text into names and marks. The brackets are followed here, with a stack, because its
tree reader recurses and takes a quoted ',' for a comma.
"""

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ppl_mixtures.trees.names import MAX_LEAVES, listing
from ppl_mixtures.trees.outline import ROOT, Outline

MAX_NESTING = MAX_LEAVES  # so every tree that can be written can be read back

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_LENGTH = re.compile(rf"{_NUMBER}|nan|na|inf", re.IGNORECASE)
_SUPPORT = re.compile(rf"{_NUMBER}%?(?:/{_NUMBER}%?)*")  # 95, 0.95, or IQ-TREE's 80.5/95
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.\-]*")
_MAY_FOLLOW = {
    "start": ("(",),
    "(": ("(", "a name"),
    ",": ("(", "a name"),
    ")": ("a name", ":", ",", ")", ";"),
    "a name": (":", ",", ")", ";"),
    ":": ("a branch length",),
    "a branch length": (",", ")", ";"),
    ";": (";",),
}


class _Token(NamedTuple):
    text: str
    quoted: bool
    line: int
    column: int

    def kind(self, previous: str) -> str:
        if not self.quoted and self.text in "(),:;":
            return self.text
        return "a branch length" if previous == ":" and _LENGTH.fullmatch(self.text) else "a name"

    def error(self, problem: str) -> ValueError:
        return ValueError(f"Malformed Newick at line {self.line}, column {self.column}: {problem}.")


def is_newick(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is meant as Newick text or is the path of a file."""
    return isinstance(source, os.PathLike) or "(" in source or os.path.isfile(source)


def outline_of_newick(source: str | os.PathLike[str]) -> Outline:
    """Reads one tree from text or a file. Lengths, comments and support values are dropped."""
    outline = Outline()
    open_nodes, closed, previous = [ROOT], ROOT, "start"
    tokens = list(_tokens(_text(source)))
    for token in tokens:
        kind = token.kind(previous)
        if kind not in _MAY_FOLLOW[previous]:
            raise token.error(_unexpected(token, previous))
        if kind in (",", ")") and len(open_nodes) == 1:
            raise token.error(f"{kind!r} stands outside all brackets; add the missing '(' or remove it")
        if kind == ";" and len(open_nodes) > 1:
            raise token.error(f"the tree ends with {len(open_nodes) - 1} '(' still open; add the missing ')'")
        if kind == "(":
            open_nodes.append(outline.add(open_nodes[-1]))
            _check_nesting(len(open_nodes) - 1)
        elif kind == ")":
            closed = open_nodes.pop()
        elif kind == "a name" and previous != ")":
            outline.add(open_nodes[-1], token.text)
        elif kind == "a name" and (token.quoted or not _SUPPORT.fullmatch(token.text)):
            outline.names[closed] = token.text
        previous = kind
    _refuse_decimal_commas(tokens)
    return outline


def write_newick(branches: Sequence[str], children: Sequence[Sequence[int]]) -> str:
    """The text of the tree in which node `i` has `children[i]`; the last node is the root."""
    labels = [*map(_quoted, branches), ";"]
    pieces = []
    pending: list[int | str] = [len(branches)]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif children[item]:
            pending += [labels[item], ")"]
            for child in reversed(children[item]):
                pending += [child, ","]
            pending[-1] = "("
        else:
            pieces.append(labels[item])
    return "".join(pieces)


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def _text(source: str | os.PathLike[str]) -> str:
    if not isinstance(source, str | os.PathLike) or not is_newick(source):
        raise ValueError(
            f"{listing([source])} is neither Newick text, such as '((a,b),c);', nor the path of a file that "
            "exists."
        )
    if isinstance(source, str) and not os.path.isfile(source):
        return source.removeprefix("\ufeff")
    return Path(source).read_text(encoding="utf-8-sig")


def _tokens(text: str) -> Iterator[_Token]:
    """The names and marks of the text, and a final semicolon."""
    from dendropy.dataio.tokenizer import Tokenizer

    reader = Tokenizer(
        io.StringIO(text),
        uncaptured_delimiters=set(" \t\n\r\xa0"),
        captured_delimiters=set("(),:;"),
        quote_chars=set("'\""),
        escape_quote_by_doubling=True,
        escape_chars=set(),
        comment_begin={"["},
        comment_end={"]"},
        capture_comments=False,
        preserve_unquoted_underscores=True,
    )

    def here(word: str) -> _Token:
        line = reader.token_line_num  # after the first line, DendroPy counts the line break as a column
        return _Token(word, reader.is_token_quoted, line, reader.token_column_num - (line > 1))

    try:
        for word in reader:
            token = here(word)
            if not token.quoted and (word[0] in "'\"\u2018\u201c" or "]" in word):
                raise token.error(f"{word!r} has a stray quote or ']'; write names with marks as 'like this'")
            yield token
    except Tokenizer.UnterminatedQuoteError:
        raise here("").error("a quote opens here and never closes; add the closing quote") from None
    yield _Token(";", False, text.count("\n") + 1, len(text.rpartition("\n")[2]) + 1)


def _unexpected(token: _Token, previous: str) -> str:
    found = listing([token.text])
    if previous == ";":
        return f"{found} follows the final ';'. If the text holds several trees, pass one of them"
    if token.text.upper() == "#NEXUS":
        return "this is a NEXUS file; export the tree as Newick"
    if previous == "a name" and token.kind(previous) == "a name":
        return f"{found} follows another name; put a comma between them, or quotes around a name with spaces"
    if previous in ("(", ",") and token.text in (",", ")", ":"):
        return f"the leaf before {found} has no name; name it or remove it"
    expected = " or ".join(repr(kind) if len(kind) == 1 else kind for kind in _MAY_FOLLOW[previous])
    return f"expected {expected} but found {'the end' if token.text == ';' else found}"


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(
            f"Newick text may nest {MAX_NESTING:,} brackets deep, and this goes deeper; remove its "
            "single-child nodes, or build the tree with Tree.from_nested."
        )


def _refuse_decimal_commas(tokens: list[_Token]) -> None:
    """`(a:0,5,b:0,3)` is valid Newick with four leaves, but not what its writer meant."""
    shape = "".join("0" if t.text.isdigit() and not t.quoted else t.kind("")[0] for t in tokens)
    if match := re.search(r":0,0[,)]", shape):
        whole, _, fraction = tokens[match.start() + 1 : match.start() + 4]
        raise whole.error(
            f"the length {whole.text},{fraction.text} seems to have a decimal comma; write a point, or put "
            f"quotes around {fraction.text} if it is a leaf"
        )
