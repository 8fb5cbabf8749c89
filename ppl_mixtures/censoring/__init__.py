"""The likelihood of rows with gaps: zeros under a detection limit, dropouts and missing cells.

A Dirichlet block is a set of independent Gammas whose common rate is integrated out. Given the rate of every
inner node, a row's gaps are therefore independent, and each is a truncated Gamma. `hidden` and `readings`
describe the gaps, `rates` places the rates, `nests` carries the hidden mass up the tree, `root` integrates
over the root's rate, and `total` adds the density of the row's sum. `integral` joins these, and `likelihood`
is the entry.

Each step returns its result and a pullback, because this is NumPy, which compiles nothing. A pullback
takes the derivatives of the log likelihood in the step's result, and returns those in its inputs.
"""
