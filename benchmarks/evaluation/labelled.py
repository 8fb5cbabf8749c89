"""The labelled tables on which clusterings are compared, each as a user would hand it over."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris, load_wine

from benchmarks.evaluation.tasks import MAX_ROWS, load

SETS = {
    "coffee": ("amounts", "label"),
    "voles": ("amounts", "label"),
    "iris": ("amounts", None),
    "wine": ("amounts", None),
    "wine27": ("amounts", "label"),
    "seeds": ("amounts", "label"),
    "heron_lead": ("amounts", "label"),
    "groundwater_cu_zn": ("amounts", "label"),
    "vowels": ("amounts", "label_vowel"),
    "fsdd": ("amounts", "label_speaker"),
    "fashion gradient": ("amounts", None),
    "spam_images_gradient": ("amounts", "label"),
    "nasa cm1": ("amounts", None),
    "nasa kc1": ("amounts", None),
    "nasa pc1": ("amounts", None),
    "nasa jm1": ("amounts", None),
    "spambase": ("amounts", "label"),
    "water_maze": ("shares", "label"),
    "rb_pottery": ("shares", "label"),
    "rb_glass": ("shares", "label"),
    "glass_vessels": ("shares", "label"),
    "olive_oil": ("shares", "label_area"),
    "honey": ("shares", "label"),
    "kola_layers": ("shares", "label"),
    "parkinson_speech": ("shares", "label_diagnosis"),
    "fish_fatty_acids": ("shares", "label"),
    "enterotype": ("shares", "label"),
    "mite": ("counts", "label"),
    "combo": ("counts", "label_bmi"),
    "twins": ("counts", "label"),
    "throat": ("counts", "label_smoking"),
    "hmp_body_sites": ("counts", "label"),
    "vaginal_cst": ("counts", "label"),
    "spam_images_colour": ("counts", "label"),
}
"""Each table's kind, and the column of its labels if it is read straight from a file."""


class Labelled(NamedTuple):
    name: str
    kind: str
    x: np.ndarray
    """With its zeros and missing cells."""
    y: np.ndarray

    @property
    def size(self):
        return len(np.unique(self.y))


def read(folder, name):
    """A table, cut to a random `MAX_ROWS` rows if it has more, and without columns that are then empty."""
    kind, label = SETS[name]
    if label:
        table = pd.read_csv(folder / name / "data.csv")
        x = table.drop(columns=table.filter(regex="^(label|covariate)").columns).to_numpy(float)
        y = pd.factorize(table[label])[0]
    elif loader := {"iris": load_iris, "wine": load_wine}.get(name):
        x, y = loader(return_X_y=True)
    else:
        x, y, *_ = load(folder, name)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero((x > 0).any(1)))[:MAX_ROWS])
    return Labelled(name, kind, x[rows][:, (x[rows] > 0).any(0)], y[rows])
