"""The package's own categories of warning."""


class TableWarning(UserWarning):
    """The table can be used, but it may not be what you meant.

    The message names the likely cause and its remedy. If the table is right as it is, silence the warning
    with ``warnings.simplefilter("ignore", ppl_mixtures.TableWarning)``.
    """
