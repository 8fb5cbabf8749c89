"""How often the predictive check flags a right model and a wrong one: `python -m benchmarks.checking`."""

import argparse

import numpy as np

import ppl_mixtures as ppm

SHAPES = ((300, 8), (100, 1000))


def counts(n_rows: int, n_parts: int, misfit: str, random: np.random.Generator) -> np.ndarray:
    """Two types of Dirichlet-multinomial rows. A misfit is planted in the third and fourth largest parts."""
    mean = np.sort(random.dirichlet(np.full(n_parts, 3 if n_parts < 100 else 0.3)))[::-1]
    means = mean * random.lognormal(0, 0.7, (2, n_parts))
    means /= means.sum(1, keepdims=True)
    third, fourth = np.argsort(-means.min(0))[2:4]
    amounts = random.gamma(100 * means[random.integers(2, size=n_rows)] + 1e-4)
    if misfit == "a part is lost in 15% of the rows":
        amounts[:, third] *= random.random(n_rows) > 0.15
    elif misfit == "a part has lognormal noise of sd 1":
        amounts[:, third] *= random.lognormal(0, 1, n_rows)
    elif misfit == "two parts share such noise":
        amounts[:, [third, fourth]] *= random.lognormal(0, 1, (n_rows, 1))
    return random.multinomial(random.integers(1000, 3000, n_rows), amounts / amounts.sum(1, keepdims=True))


def flagged(shape: tuple[int, int], misfit: str, seed: int) -> bool:
    X = counts(*shape, misfit, np.random.default_rng(seed))
    fit = ppm.DirichletTreeMultinomialMixture(2, tree="flat", random_state=seed, progress=False).fit(X)
    return not fit.predictive_check(X).passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="for each misfit; four times as many for none")
    runs = parser.parse_args().runs
    misfits = {
        "none": 4 * runs,
        "a part is lost in 15% of the rows": runs,
        "a part has lognormal noise of sd 1": runs,
        "two parts share such noise": runs,
    }
    print("| Planted misfit |" + "".join(f" {rows} rows of {parts:,} parts |" for rows, parts in SHAPES))
    print("|---" * (1 + len(SHAPES)) + "|")
    for misfit, count in misfits.items():
        hits = [sum(flagged(shape, misfit, seed) for seed in range(count)) for shape in SHAPES]
        print(f"| {misfit} |" + "".join(f" {each} of {count} |" for each in hits), flush=True)


if __name__ == "__main__":
    main()
