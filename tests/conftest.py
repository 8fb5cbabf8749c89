import os
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets whose licences keep them out of this repository."""
    if not (folder := os.environ.get("PPL_MIXTURES_DATA")):
        pytest.skip("needs the data folder named by PPL_MIXTURES_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def real_table(data_folder):
    def read(name):
        table = pd.read_csv(data_folder / name / "data.csv")
        return table.drop(columns=table.filter(regex="^label").columns)

    return read
