"""Sets each cluster's branch shares against those of the rest of the mixture."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ppl_mixtures.result import branch_shares
from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd

ROOT_NAME = "total"

Values = tuple[Float[np.ndarray, "*draws components"], Float[np.ndarray, "*draws components branches"]]
"""Weights and concentrations."""
Members = Float[np.ndarray, "components clusters"]
PerCluster = Float[np.ndarray, "*draws clusters branches"]


def parent_names(tree: Tree) -> list[str]:
    """The name of the node that each branch hangs from."""
    nodes = (*tree.nests, ROOT_NAME)
    return [nodes[parent] for parent in tree.parents]


def interval(draws: Float[np.ndarray, "draws *shape"], level: float) -> Float[np.ndarray, "2 *shape"]:
    """The ends of the equal-tailed interval."""
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)


def share_moments(tree: Tree, values: Values, members: Members) -> tuple[PerCluster, PerCluster]:
    """The mean and variance, over a cluster's rows, of each branch's share of its parent."""
    weights, a = values
    shares, mixing = branch_shares(tree, a), weights[..., None, :] * members.T
    mixing /= mixing.sum(-1, keepdims=True)
    mean, within = mixing @ shares, mixing @ (shares * (1 - shares) / (a / shares + 1))
    return mean, within + np.maximum(mixing @ shares**2 - mean**2, 0)


def contrast_table(
    tree: Tree, members: Members, estimate: Values, draws: Values, level: float
) -> "pd.DataFrame":
    """The table of `contrasts`. A lone cluster has NaN for its others."""
    import pandas as pd

    n_clusters = members.shape[1]
    others = 1 - members if n_clusters > 1 else np.full_like(members, np.nan)
    share, variance = share_moments(tree, estimate, members)
    rest, rest_variance = share_moments(tree, estimate, others)
    drawn, drawn_rest = (share_moments(tree, draws, group)[0] for group in (members, others))

    def with_interval(name: str, value: np.ndarray, samples: np.ndarray) -> dict[str, np.ndarray]:
        low, high = interval(samples, level)
        return {name: value, f"{name}_low": low, f"{name}_high": high}

    numbers = {
        **with_interval("share", share, drawn),
        "others": rest,
        **with_interval("difference", share - rest, drawn - drawn_rest),
        "separation": (share - rest) / np.sqrt((variance + rest_variance) / 2),
    }
    table = pd.DataFrame(
        {
            "cluster": np.arange(n_clusters).repeat(len(tree.branches)),
            "branch": tree.branches * n_clusters,
            "parent": parent_names(tree) * n_clusters,
            **{name: values.ravel() for name, values in numbers.items()},
        }
    )
    # The two branches of a binary node tie; the one that the cluster has more of goes first.
    separation = table["separation"].fillna(0).round(6)
    return table.iloc[np.lexsort([-separation, -separation.abs(), table["cluster"]])].reset_index(drop=True)
