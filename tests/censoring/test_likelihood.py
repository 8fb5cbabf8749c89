import numpy as np
import pytest
from scipy import integrate, special, stats

from ppl_mixtures import Tree
from ppl_mixtures.censoring.by_row import RowsWithGaps
from ppl_mixtures.censoring.gamma import Message, log_peak, truncated
from ppl_mixtures.censoring.likelihood import CensoredRows
from tests.censoring.oracles import FLAT, NESTED, Case, draw_cases, errors, errors_of_one_zero, random_tree


def test_the_truncated_gamma_and_its_slope_agree_with_scipy():
    random = np.random.default_rng(0)
    a = np.exp(random.uniform(np.log(0.02), np.log(1e5), 3000))
    x = np.maximum(special.gammaincinv(a, special.ndtr(random.uniform(-6, 5, 3000))), 1e-200)
    (log_chance, mean, _), pullback = truncated(a, log_peak(a), np.log(x))
    np.testing.assert_allclose(log_chance, np.log(special.gammainc(a, x)), atol=1e-4)
    np.testing.assert_allclose(mean, a * special.gammainc(a + 1, x) / special.gammainc(a, x), rtol=1e-4)
    step = 1e-4 * np.minimum(a, np.sqrt(a))
    slope = np.log(special.gammainc(a + step, x) / special.gammainc(a - step, x)) / (2 * step)
    np.testing.assert_allclose(pullback(Message(1, 0, 0), special.digamma(a))[0], slope, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"span": (0.3, 100)}, {"lost": 0.1}, {"missing": True}, {"total": 5}, {"total": 5, "missing": True}],
    ids=str,
)
def test_a_flat_tree_is_exact(settings):
    assert np.abs(errors(draw_cases(20, FLAT, **settings))).max() < 0.01


@pytest.mark.parametrize("total", [0.5, 10, 300])
@pytest.mark.parametrize("a", [(0.05, 0.3), (0.3, 0.05), (0.5, 20), (20, 0.5), (4, 4), (2000, 3000)], ids=str)
@pytest.mark.parametrize("log_scale", [-0.5, 0.5, 6])
def test_a_missing_amount_is_integrated_out_whatever_the_shapes(a, total, log_scale):
    row, totals = np.array([1, np.nan]), np.array([total, total, log_scale])
    case = Case(Tree.flat(2), np.array(a, float), np.zeros(2), row, np.ones(2), totals)
    logs, step = np.linspace(-600, 100, 350_001, retstep=True)
    exact = special.logsumexp(case.log_density(np.c_[np.ones_like(logs), np.exp(logs)]) + logs) + np.log(step)
    assert case.ours().log_density.item() == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("settings", [{}, {"lost": 0.001}, {"total": 10}], ids=str)
def test_nests_are_close_where_the_limits_hide_a_fifth(settings):
    cases = draw_cases(40, NESTED, hidden=0.2, **settings)
    assert sum((case.tree.layout.masses(case.row) == 0).any() for case in cases) >= 5
    assert np.abs(errors(cases)).max() < 0.05


@pytest.mark.parametrize("own", [True, False], ids=["own rows", "far rows"])
def test_doubt_about_a_dropout_under_a_nest_makes_no_spike(own):
    random = np.random.default_rng(6)
    found = np.concatenate(
        [errors_of_one_zero(random_tree(random), 150, (1, 100), random, own=own) for _ in range(20)]
    )
    assert np.median(np.abs(found)) < 0.01
    assert (found > 1).mean() < 0.005
    assert found.max() < 4
    assert found.min() > (-10 if own else -np.inf)


def test_far_rows_with_several_zeros_do_not_score_far_too_high():
    random = np.random.default_rng(7)
    cases = draw_cases(60, [random_tree(random) for _ in range(20)], hidden=0.2, lost=0.001)
    assert errors([case._replace(a=100 ** random.random(len(case.a))) for case in cases]).max() < 4


@pytest.mark.parametrize("trees", [NESTED[:2], NESTED[2:]], ids=["shallow", "deep"])
def test_the_gradient_is_that_of_the_value_far_from_the_rows(trees):
    random = np.random.default_rng(8)
    for case in draw_cases(40, trees, lost=0.001):
        a = 300 ** random.random(len(case.a))
        step = 1e-6 * a * random.normal(size=len(a))
        below, at, above = (case._replace(a=a + sign * step).ours() for sign in (-1, 0, 1))
        change = (above.log_density - below.log_density).item() / 2
        assert at.concentration[0] @ step == pytest.approx(change, rel=1e-3, abs=1e-8)


def test_two_hundred_zeros_in_a_row():
    random = np.random.default_rng(1)
    a, limits = random.uniform(0.01, 0.3, 203), random.uniform(1e-3, 0.05, 203)
    row = np.r_[0.2, 0.3, 0.5, np.zeros(200)]

    def log_integrand(rate):
        return (
            stats.gamma.logpdf(rate, a[:3].sum()) + np.log(special.gammainc(a[3:], limits[3:] * rate)).sum()
        )

    top = max(map(log_integrand, np.linspace(1, 60, 60)))
    area = integrate.quad(lambda rate: np.exp(log_integrand(rate) - top), 0, 150, points=[20])[0]
    found = RowsWithGaps(Tree.flat(203).layout, row[None], limits, None).score(a[None]).log_density
    assert found.item() == pytest.approx(
        top + np.log(area) + stats.dirichlet.logpdf(row[:3], a[:3]), abs=1e-3
    )


def test_missing_cells_of_a_tree_that_is_a_dirichlet_leave_a_dirichlet():
    tree, a = Tree.from_newick("((a,b,c),(d,e),f);"), np.array([[3, 4, 9, 6, 2, 5, 16, 8.0]])
    row = np.array([np.nan, 20, 30, np.nan, np.nan, 10])
    found = RowsWithGaps(tree.layout, row[None], np.ones(6), None).score(a).log_density
    assert found.item() == pytest.approx(stats.dirichlet.logpdf([1 / 3, 1 / 2, 1 / 6], [4, 9, 5]), abs=1e-3)


def test_a_positive_vector_that_is_all_zero_scores_its_frequency():
    random, a, limits, lost = np.random.default_rng(2), np.array([2, 0.7, 4]), np.array([0.3, 0.1, 0.8]), 0.2
    x = (
        random.dirichlet(a, 400_000)
        * 2
        * random.gamma(3, size=(400_000, 1))
        / random.gamma(4, size=(400_000, 1))
    )
    zero = (x < limits) | (random.random(x.shape) < lost)
    rows = RowsWithGaps(Tree.flat(3).layout, np.array([[0, 0, 0], [0, np.nan, 0]]), limits, np.ones(3))
    found = rows.score(np.array([a, a]), lost, np.tile([3, 4, np.log(2)], (2, 1))).log_density
    np.testing.assert_allclose(np.exp(found), [zero.all(1).mean(), zero[:, ::2].all(1).mean()], rtol=0.04)


@pytest.mark.parametrize("total", [None, 8])
@pytest.mark.parametrize("trees", [FLAT, NESTED], ids=["flat", "nested"])
def test_the_gradient_is_that_of_the_value(trees, total):
    random = np.random.default_rng(3)
    for i, case in enumerate(draw_cases(16, trees, lost=0.1, missing=True, total=total)):
        case = case._replace(
            lost=case.lost + 0.01, row=case.row * (i > 1 or total is None or np.isnan(case.row))
        )
        along = [random.normal(size=len(case.a)) for _ in range(2)] + [random.normal(size=3)]

        def moved(step, case=case, along=along):
            lost = special.expit(special.logit(case.lost) + step * along[1])
            own_total = total and case.total + step * along[2]
            return case._replace(a=case.a + step * along[0], lost=lost, total=own_total).ours().log_density

        slope = sum(
            each[0] @ way for each, way in zip(case.ours()[1:], along, strict=True) if each is not None
        )
        assert slope == pytest.approx((moved(1e-5) - moved(-1e-5)).item() / 2e-5, abs=5e-3)


@pytest.mark.parametrize("tree", [*FLAT, NESTED[1]], ids=["flat", "nested"])
def test_rows_that_share_parameters_score_as_they_do_alone(tree):
    random = np.random.default_rng(4)
    a, x = random.uniform(1, 9, (2, len(tree.branches))), random.gamma(2, size=(300, 6))
    limits = np.where(random.random(x.shape) < 0.1, np.inf, random.choice([0.5, 1.2], (300, 1)))
    x, limits = (each[(x > limits).any(1)] for each in (x * (x > limits), limits))
    together, gradient = CensoredRows(tree.layout, x, limits).score(a, 0.01)
    for component in range(2):
        own = CensoredRows(tree.layout, x, limits, np.arange(len(x))).score(
            np.tile(a[component], (1, len(x), 1)), 0.01
        )
        np.testing.assert_allclose(together[component], own[0][0], atol=2e-3)
        found = gradient(np.ones(together.shape)).concentration[component]
        np.testing.assert_allclose(found, own[1](np.ones((1, len(x)))).concentration[0].sum(0), atol=0.05)


@pytest.mark.parametrize("tree", [*FLAT, *NESTED])
def test_any_concentration_gives_finite_numbers(tree):
    random, size = np.random.default_rng(5), len(tree.leaves)
    x, limits = 10 ** random.uniform(-12, 0, (2, 40, size))
    x[:, 1:] *= random.random((40, size - 1)) < 0.6
    limits[random.random(x.shape) < 0.2] = np.inf
    with np.errstate(all="raise", under="ignore"):
        found, gradient = CensoredRows(tree.layout, x, limits).score(
            10 ** random.uniform(-8, 12, (20, len(tree.branches))), 1e-4
        )
        assert np.isfinite(found).all()
        assert np.isfinite(gradient(np.ones(found.shape)).concentration).all()


@pytest.mark.parametrize("lost", [0, 1e-4])
@pytest.mark.parametrize(("concentration", "share"), [(300, 0.05), (3000, 0.03), (3000, 0.2)])
def test_a_precise_nest_above_its_limits_does_not_read_zero_cheaply(concentration, share, lost):
    other = concentration * (1 - share) / share / 2
    a, row = np.array([2, 3, other, other, concentration]), np.array([0, 0, 0.5, 0.5])
    tree = Tree.from_newick("((a,b),c,d);")
    [error] = errors([Case(tree, a, np.r_[np.full(4, lost), 0], row, np.full(4, 0.012), None)])
    assert error < (2 if lost else 8)


def test_a_missing_cell_under_precise_nests_is_found_wherever_it_lies():
    found = np.abs(errors(draw_cases(60, NESTED, span=(3, 300), hidden=0.2, missing=True, seed=1)))
    assert found.max() < 0.05
