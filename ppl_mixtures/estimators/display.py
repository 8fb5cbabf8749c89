"""How a fitted mixture looks in a notebook."""

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np

from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.trees.names import shortened

MOST_COMPONENTS, MOST_PARTS = 20, 12


class DisplayedMixture(FittedMixture):
    """Shows a fit's summary, where scikit-learn would show only its settings."""

    @property
    def _repr_html_(self) -> Callable[[], str]:
        # scikit-learn raises AttributeError here if it is configured to display text.
        settings = super()._repr_html_  # type: ignore[misc]
        return (lambda: summary_html(self)) if self.__sklearn_is_fitted__() else settings

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if self.__sklearn_is_fitted__() and hasattr(self, "_repr_html_"):
            return {"text/plain": repr(self), "text/html": summary_html(self)}
        return super()._repr_mimebundle_(**options)  # type: ignore[misc]


def summary_html(fit: FittedMixture) -> str:
    """The fit's size, convergence, components and tree. Its length does not grow with the table."""
    record = fit._fit
    size = (
        f"{_counted(fit.n_components_, 'component')} for {_counted(round(record.n_rows), 'row')} "
        f"of {_counted(fit.n_features_in_, 'part')}"
    )
    ending = "Converged" if fit.converged_ else "<b>Did not converge</b>"
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(type(fit).__name__)}</b>: {size}, with {_counted(fit.n_zeros_, 'zero')}.<br>"
        f"{ending} in {_counted(fit.n_iter_, 'step')}. Log likelihood {fit.log_likelihood_:,.1f}, "
        f"message length {fit.message_length_:,.1f} nats.</p>{_components(fit)}"
        f"<details><summary>Tree with {_counted(len(fit.tree_.nests), 'nest')}</summary>"
        f"{fit.tree_._repr_html_()}</details></div>"
    )


def _components(fit: FittedMixture) -> str:
    """A table of the heaviest components' weights, and of their mean shares of the largest parts."""
    shares, leaves = _mean_shares(fit), fit.tree_.leaves
    parts = np.sort(np.argsort(-fit.weights_ @ shares, kind="stable")[:MOST_PARTS])
    names = ["component", "weight", *(shortened(leaves[part]) for part in parts)]
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    for k, weight in enumerate(fit.weights_[:MOST_COMPONENTS]):
        cells = "".join(f"<td>{100 * share:.3g}%</td>" for share in (weight, *shares[k, parts]))
        lines.append(f"<th>{k}</th>{cells}")

    note = "Each part's mean share of a row"
    units = fit._fit.family.units
    note += "." if units is None or (units == 1).all() else " of <code>X / units_</code>."
    if len(parts) < len(leaves):
        note += f" The {len(parts)} largest of {len(leaves):,} parts are shown."
    if fit.n_components_ > MOST_COMPONENTS:
        note += f" The {MOST_COMPONENTS} heaviest components are shown."
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table><p>{note}</p>"


def _mean_shares(fit: FittedMixture) -> np.ndarray:
    """Each component's mean of each leaf. It is in NumPy, so that a display waits for no compilation."""
    parents = np.asarray(fit.tree_.parents)
    n_leaves, n_nests = len(fit.tree_.leaves), len(fit.tree_.nests)
    a = fit._fit.parameters.concentration[:, : len(parents)]
    totals = np.stack([np.bincount(parents, row) for row in a])
    shares = a / totals[:, parents]
    for branch in np.flatnonzero(parents < n_nests)[::-1]:  # Parents come after their children.
        shares[:, branch] *= shares[:, n_leaves + parents[branch]]
    return shares[:, :n_leaves]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
