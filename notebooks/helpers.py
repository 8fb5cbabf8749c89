"""What the notebooks share and their readers need not see: plate diagrams, derivatives and optional data."""

import os
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.patches import Circle, FancyBboxPatch

RADIUS = 0.3
Point = tuple[float, float]


def draw_plates(
    nodes: dict[str, Point],
    arrows: list[tuple[str, str]],
    plates: dict[str, tuple[Point, Point]],
    observed: str,
    fixed: tuple[str, ...],
) -> None:
    """Draws a graphical model. Nodes are named in TeX, and a plate is given by two opposite corners."""
    corners = [*nodes.values(), *(corner for plate in plates.values() for corner in plate)]
    (left, right), (bottom, top) = ((min(axis) - 0.5, max(axis) + 0.5) for axis in zip(*corners, strict=True))
    _, ax = plt.subplots(figsize=(0.8 * (right - left), 0.8 * (top - bottom)), layout="constrained")
    for name, ((x0, y0), (x1, y1)) in plates.items():
        ax.add_patch(FancyBboxPatch((x0, y0), x1 - x0, y1 - y0, "round,pad=0.05", fill=False, color="0.5"))
        ax.text(x1 - 0.03, y0 + 0.02, name, ha="right", va="bottom", fontsize=9, color="0.3")
    circles = {}
    for name, centre in nodes.items():
        edge = "none" if name in fixed else "black"
        circles[name] = ax.add_patch(
            Circle(centre, RADIUS, fc="0.8" if name == observed else "none", ec=edge)
        )
        ax.text(*centre, f"${name}$", ha="center", va="center", fontsize=11)
    for start, end in arrows:
        style = {"arrowstyle": "-|>", "color": "black", "patchA": circles[start], "patchB": circles[end]}
        ax.annotate("", nodes[end], nodes[start], arrowprops=style)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()


def derivative(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, step: float = 1e-5
) -> np.ndarray:
    """Central differences along each entry of the point. That entry is the result's first axis."""
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + move) - function(point - move)) / (2 * step) for move in moves])


def optional_folder(name: str) -> Path | None:
    """The folder of a data set that may not be shipped, or None if the reader has not fetched it."""
    root = os.environ.get("PPL_MIXTURES_DATA")
    if root and (Path(root) / name / "data.csv").is_file():
        return Path(root) / name
    print(f"Skipped: there is no {name}/data.csv in the folder named by PPL_MIXTURES_DATA.")
    return None


def read_labelled(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A data set's measurements, and its columns whose names start with `label`."""
    table = pd.read_csv(folder / "data.csv")
    labels = table.filter(regex="^label")
    return table.drop(columns=labels.columns), labels
