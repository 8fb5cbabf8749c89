"""Names that a reader can follow for the branches of a tree, whose nests may only be numbered."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ppl_mixtures.plots.style import short
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.layout import ancestors
from ppl_mixtures.trees.matching import match_names
from ppl_mixtures.trees.names import listing
from ppl_mixtures.trees.outline import ROOT
from ppl_mixtures.trees.taxonomy import outline_of_taxonomy

if TYPE_CHECKING:
    import pandas as pd

Lineage = tuple[str, ...]

MOSTLY = 0.9
"""A nest takes the name of the narrowest taxon that holds this share of its mass."""


class BranchNames:
    """Names a nest as the tree does, or else by its taxon, or else by its main parts."""

    def __init__(
        self, tree: Tree, mean: Float[np.ndarray, " leaves"], taxonomy: "pd.DataFrame | None"
    ) -> None:
        self._tree, self._mean = tree, mean
        self._lineages = [()] * len(tree.leaves) if taxonomy is None else _lineages(taxonomy, tree)
        self._under = ancestors(tree.layout).T.tocsr()

    def part(self, leaf: int) -> str:
        """A part's name, after its narrowest taxon unless the name says that already."""
        name, lineage = self._tree.leaves[leaf], self._lineages[leaf]
        if not lineage or _words(lineage[-1]) & _words(name):
            return short(name)
        return f"{short(lineage[-1], 22)} {short(name, 16)}"

    def branch(self, branch: int, above: int) -> str:
        """The name of a branch that is drawn under the node `above`, with a nest's number of parts."""
        if branch < len(self._tree.leaves):
            return self.part(branch)
        name, leaves = self._tree.branches[branch], self._leaves(branch)
        if not re.fullmatch(r"node\d+", name):
            return f"{short(name)} [{len(leaves)}]"
        # A taxon that the line above has too would not tell the two apart.
        if (taxon := self._taxon(leaves)) and taxon != self._taxon(self._leaves(above)):
            pure = all(self._lineages[leaf][: len(taxon)] == taxon for leaf in leaves)
            return f"{'mostly ' * (not pure)}{short(taxon[-1])} [{len(leaves)}]"
        first, second = map(self.part, leaves[np.argsort(-self._mean[leaves], kind="stable")[:2]])
        main = [first, second] if len(first + second) <= 28 else [first]
        return " + ".join(main) + f" + {len(leaves) - len(main)} more" * (len(leaves) > len(main))

    def _leaves(self, node: int) -> np.ndarray:
        return np.sort(self._under[[node - len(self._tree.leaves)]].indices)

    def _taxon(self, leaves: np.ndarray) -> Lineage:
        masses: dict[Lineage, float] = defaultdict(float)
        for leaf in leaves:
            for depth in range(len(self._lineages[leaf]) + 1):
                masses[self._lineages[leaf][:depth]] += self._mean[leaf]
        return max((taxon for taxon, mass in masses.items() if mass >= MOSTLY * masses[()]), key=len)


def _lineages(taxonomy: "pd.DataFrame", tree: Tree) -> list[Lineage]:
    """The known taxa of each leaf, the broadest first. A leaf that the taxonomy lacks has none."""
    outline, names = outline_of_taxonomy(taxonomy)
    paths: dict[int, Lineage] = {ROOT: ()}
    for node, children in enumerate(outline.children):
        paths |= {child: (*paths[node], outline.names[child]) for child in children}
    lineages = {path[-1]: path[:-1] for node, path in paths.items() if not outline.children[node]}
    if not (matches := match_names(tree.leaves, names)):
        raise ValueError(
            f"The taxonomy names {listing(names, 3)}, but the fit's parts are {listing(tree.leaves, 3)}; "
            "give it a row for each part, with the parts' names as its index."
        )
    return [lineages[matches[leaf]] if leaf in matches else () for leaf in tree.leaves]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", name.casefold()))
