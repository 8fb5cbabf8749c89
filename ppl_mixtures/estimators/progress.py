"""A line of progress for fits that take a while."""

import sys
from collections.abc import Iterator

from tqdm import tqdm

from ppl_mixtures.search.search import Move

DELAY = 2.0
"""Seconds before the line appears by itself."""


class Progress(tqdm):
    """Counts passes over the rows, and shows the search's last accepted move.

    With `show=None` it appears only in a terminal or a notebook, and only once a fit has proved slow.
    """

    delay: float

    def __init__(self, show: bool | None, work: str = "Fitting") -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        super().__init__(
            desc=work,
            bar_format="{desc}: {n} steps in {elapsed}{postfix}",
            disable=not (watched if show is None else show),
            delay=DELAY if show is None else 0,
            mininterval=0.2,
            leave=False,
        )

    def track(self, steps: range, stage: str) -> Iterator[int]:
        """Runs through a stage of known length, and shows the time that is left of it."""
        self.bar_format = "{desc}: {percentage:3.0f}%|{bar:20}| {n} of {total}, {remaining} left"
        self.desc, self.total, self.n, self.last_print_n, self.miniters = stage, len(steps), 0, 0, 0
        if not self.disable and self.format_dict["elapsed"] >= self.delay:
            self.delay = 0
            self.reset()  # It forgets the last stage's rate, and draws the line at once.
        for step in steps:
            yield step
            self.update()

    def show_move(self, move: Move) -> None:
        if move.accepted:
            self.set_postfix_str(f"{move.n_components} components, {move.length:,.1f} nats", refresh=False)
