"""How a fitted mixture looks in a notebook."""

from html import escape

import numpy as np

from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.result import leaf_shares
from ppl_mixtures.trees.names import shortened

MOST_COMPONENTS, MOST_PARTS = 20, 12


def summary_html(fit: FittedMixture) -> str:
    """The fit's size, convergence, components and tree. Its length does not grow with the table."""
    gaps = (
        _counted(fit.n_zeros_, "zero")
        + bool(fit.n_missing_) * f" and {_counted(fit.n_missing_, 'missing cell')}"
    )
    n_rows = round(fit.result_.summary.n_rows)
    size = (
        f"{_counted(fit.n_components_, 'component')} for {_counted(n_rows, 'row')} "
        f"of {_counted(fit.n_features_in_, 'part')}"
    )
    ending = "Converged" if fit.converged_ else "<b>Did not converge</b>"
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(type(fit).__name__)}</b>: {size}, with {gaps}.<br>"
        f"{ending} in {_counted(fit.n_iter_, 'step')}. Log likelihood {fit.log_likelihood_:,.1f}, "
        f"message length {fit.message_length_:,.1f} nats.</p>{_components(fit)}{_clustering(fit)}"
        f"<details><summary>Tree with {_counted(len(fit.tree_.nests), 'nest')}</summary>"
        f"{fit.tree_._repr_html_()}</details></div>"
    )


def _components(fit: FittedMixture) -> str:
    """A table of the heaviest components' weights, and of their mean shares of the largest parts."""
    shares, leaves = leaf_shares(fit.tree_, fit.result_.parameters["concentration"]), fit.tree_.leaves
    parts = np.sort(np.argsort(-fit.weights_ @ shares, kind="stable")[:MOST_PARTS])
    names = ["component", "weight", *(shortened(leaves[part]) for part in parts)]
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    for k, weight in enumerate(fit.weights_[:MOST_COMPONENTS]):
        cells = "".join(f"<td>{100 * share:.3g}%</td>" for share in (weight, *shares[k, parts]))
        lines.append(f"<th>{k}</th>{cells}")

    note = "Each part's mean share of a row"
    units = fit.result_.family.units
    note += "." if units is None or (units == 1).all() else " of <code>X / units_</code>."
    if len(parts) < len(leaves):
        note += f" The {len(parts)} largest of {len(leaves):,} parts are shown."
    if fit.n_components_ > MOST_COMPONENTS:
        note += f" The {MOST_COMPONENTS} heaviest components are shown."
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table><p>{note}</p>"


def _clustering(fit: FittedMixture) -> str:
    """Doubt about the size, and what "auto" set aside and joined."""
    html = ""
    if close := fit.close_sizes_:
        html += f"<p>About as good: {' or '.join(map(str, close))} components.</p>"
    if fit.n_outliers_:
        html += f"<p>Set aside {_counted(fit.n_outliers_, 'gross outlier')}: see <code>is_outlier</code>.</p>"
    if joins := fit.result_.clustering.joins:
        n_joined = sum(len(join.components) for join in joins if join.joined)
        title = (
            f"Joined {n_joined} components that only modelled shape"
            if n_joined
            else "Kept overlapping components"
        )
        reasons = "".join(f"<li>{join.explain()}</li>" for join in joins[:MOST_COMPONENTS])
        html += f"<details><summary>{title}</summary><ul>{reasons}</ul></details>"
    return html


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
