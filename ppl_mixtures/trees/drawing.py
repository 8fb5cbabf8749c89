"""Draws a tree as text of bounded size."""

from collections.abc import Mapping, Sequence

from ppl_mixtures.trees.names import shortened

MAX_DRAWN = 60


def draw(
    branches: Sequence[str], children: Sequence[Sequence[int]], aliases: Mapping[str, Sequence[str]]
) -> str:
    """The tree in which node `i` has `children[i]`, root last. The branches nearest the root are shown."""
    root = len(branches)
    sizes: list[int] = []
    for below in children:
        sizes.append(sum(sizes[child] for child in below) or 1)
    nearest = [root]
    for node in nearest:  # grows as it is read: breadth first
        nearest += children[node][: MAX_DRAWN + 1 - len(nearest)]
    drawn = set(nearest)

    def label(node: int) -> str:
        notes = [f"{sizes[node]:,} leaves"] if children[node] else []
        if others := aliases.get("" if node == root else branches[node]):
            notes.append(f"also {_printable(', '.join(others))}")
        name = _printable("root" if node == root else branches[node])
        return f"{name} ({'; '.join(notes)})" if notes else name

    lines = []
    pending: list[tuple[int | str, str, str]] = [(root, "", "")]
    while pending:
        item, lead, indent = pending.pop()
        if isinstance(item, str):
            lines.append(lead + item)
            continue
        lines.append(lead + label(item))
        shown: list[int | str] = [child for child in children[item] if child in drawn]
        if 0 < len(shown) < len(children[item]):
            shown.append(f"... {len(children[item]) - len(shown):,} more")
        pending += [(last, indent + "└─ ", indent + "   ") for last in shown[-1:]]
        pending += [(other, indent + "├─ ", indent + "│  ") for other in reversed(shown[:-1])]
    return "\n".join(lines)


def _printable(text: str) -> str:
    return shortened(text if text.isprintable() else repr(text))
