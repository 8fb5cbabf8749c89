"""The tables, their labels, and the splits that every method shares."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MAX_ROWS, MAX_TAXA, TEST_SHARE = 1000, 50, 0.3


class Task(NamedTuple):
    raw: np.ndarray
    y: np.ndarray
    kind: str
    """One of "amounts", "shares" and "counts"."""
    images: np.ndarray | None = None
    x: np.ndarray | None = None
    """`raw` without zeros. `splits` fills it in."""

    def take(self, rows):
        return Task(*(field[rows] if isinstance(field, np.ndarray) else field for field in self))


def load(folder, name):
    def read(name, label="label"):
        table = pd.read_csv(folder / name / "data.csv")
        y = pd.factorize(table[label], sort=True)[0]
        return table.drop(columns=table.filter(regex="^label").columns).to_numpy(float), y

    match name.split():
        case [("fashion" | "digits") as source, view]:
            x, y = read("fashion_mnist") if source == "fashion" else load_digits(return_X_y=True)
            images = x.reshape(len(x), int(x.shape[1] ** 0.5), -1) / x.max()
            if view == "gradient":
                return Task(gradient_histograms(images), y, "amounts", images)
            return Task(
                np.array([np.histogram(image, 8, (0, 1))[0] for image in images]), y, "counts", images
            )
        case ["spam", view]:
            return Task(*read(f"spam_images_{view}"), "counts" if view == "colour" else "amounts")
        case ["nasa", project]:
            x, y = (values[2:] for values in read(f"nasa_{project}"))  # The first two rows are dummies.
            kept = pd.DataFrame(x).dropna().drop_duplicates().index
            return Task(x[kept], y[kept], "amounts")
        case ["twins" | "throat"]:
            x, y = read(name, "label" if name == "twins" else "label_smoking")
            order = np.argsort(-np.count_nonzero(x, axis=0), kind="stable")
            return Task(np.column_stack([x[:, order[:MAX_TAXA]], x[:, order[MAX_TAXA:]].sum(1)]), y, "counts")
        case ["olive", "oil"]:
            return Task(*read("olive_oil", "label_area"), "shares")
    return Task(*read(name, {"vowels": "label_vowel", "fsdd": "label_speaker"}[name]), "amounts")


def gradient_histograms(images):
    """The gradient's magnitude, summed in 4 orientations within each quarter of the image."""
    down, across = np.gradient(images, axis=(1, 2))
    orientation = np.round(np.arctan2(down, across) * 4 / np.pi).astype(int) % 4
    votes, half = np.hypot(down, across)[..., None] * np.eye(4)[orientation], images.shape[1] // 2
    return votes.reshape(-1, 2, half, 2, half, 4).sum((2, 4)).reshape(len(images), -1)


def without_zeros(raw, random):
    """Spreads whole numbers over their unit intervals, and other zeros below their column's least value."""
    whole, noise = (raw == raw.round()).all(0), 1 - random.random(raw.shape)
    least = np.where(raw > 0, raw, np.inf).min(0)
    return raw + noise * np.where(whole, 1, (raw == 0) * np.nan_to_num(least))


def splits(task, seeds):
    """For each seed: itself, the training rows and the test rows, stratified by label."""
    for seed in seeds:
        size = min(len(task.y), MAX_ROWS)
        n_test = round(TEST_SHARE * size)
        parts = train_test_split(
            np.arange(len(task.y)),
            train_size=size - n_test,
            test_size=n_test,
            stratify=task.y,
            random_state=seed,
        )
        filled = task._replace(x=without_zeros(task.raw, np.random.default_rng(seed)))
        yield seed, *map(filled.take, parts)
