"""Reads the bundled data sets."""

from importlib.resources import files
from typing import TYPE_CHECKING

from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    from sklearn.utils import Bunch


def load_olive_oil() -> "Bunch":
    """The percentages of 8 fatty acids in 572 Italian olive oils (Forina et al., 1983).

    Returns
    -------
    Bunch
        It has `data` (a DataFrame of the acids), the known labels `region` and `area` (Series),
        `tree` (the acids grouped by saturation, with its leaves in the order of the columns) and `DESCR`.

    Examples
    --------
    >>> oils = load_olive_oil()
    >>> oils.data.shape, oils.tree.nests
    ((572, 8), ('saturated', 'monounsaturated', 'polyunsaturated'))
    """
    import pandas as pd
    from sklearn.utils import Bunch

    folder = files(__package__) / "olive_oil"
    with (folder / "data.csv").open("rb") as file:
        data = pd.read_csv(file)
    region, area = (data.pop(f"label_{name}").rename(name) for name in ("region", "area"))
    tree = Tree.from_newick((folder / "tree.nwk").read_text("utf-8")).with_leaf_order(data.columns)
    return Bunch(
        data=data, region=region, area=area, tree=tree, DESCR=(folder / "NOTICE.txt").read_text("utf-8")
    )
