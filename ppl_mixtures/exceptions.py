"""The package's own categories of warning."""

import inspect
import warnings


class TableWarning(UserWarning):
    """The table can be used, but it may not be what you meant.

    The message names the likely cause and its remedy. If the table is right as it is, silence the warning
    with ``warnings.simplefilter("ignore", ppl_mixtures.TableWarning)``.
    """


def warn_about_table(message: str) -> None:
    """Issues a `TableWarning` that points at the line of the user's code that led here."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TableWarning, stacklevel=level)
