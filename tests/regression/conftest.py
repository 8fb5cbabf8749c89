import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def study(data_folder):
    """A public table's covariates and parts."""

    def read(name):
        table = pd.read_csv(data_folder / name / "data.csv")
        covariates = table.filter(regex="^covariate_")
        Y = table.drop(columns=[*covariates, *table.filter(regex="^label")])
        return covariates.rename(columns=lambda name: name.removeprefix("covariate_")), Y

    return read


@pytest.fixture(scope="session")
def covariates():
    random = np.random.default_rng(0)
    columns = {"dose": random.uniform(1, 5, 60), "site": random.choice(["east", "north", "west"], 60)}
    return pd.DataFrame(columns | {"core": np.arange(60) // 4}, [f"s{i}" for i in range(60)])


@pytest.fixture(scope="session")
def amounts(covariates):
    """Part a rises with the dose, and d is commoner in the west."""
    logs = np.outer(covariates.dose - 3, [0.5, 0, 0, 0, 0]) + np.outer(
        covariates.site == "west", [0, 0, 0, 1, 0]
    )
    values = np.random.default_rng(1).gamma([8, 12, 6, 5, 9] * np.exp(logs))
    return pd.DataFrame(values, covariates.index, list("abcde"))


@pytest.fixture(scope="session")
def counts(amounts):
    shares = amounts.div(amounts.sum(axis=1), axis=0)
    values = np.random.default_rng(2).multinomial(np.arange(60) * 3 + 30, shares.to_numpy())
    return pd.DataFrame(values, amounts.index, amounts.columns)
