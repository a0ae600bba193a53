"""Each operator's formula. Importing a module here registers its operators."""

from cksweep.models.operators import (
    attention,
    decoder,
    elementwise,
    indexing,
    int8,
    movement,
    products,
    recurrent,
    reductions,
    rows,
    windows,
)
from cksweep.models.operators.node import OPERATORS

__all__ = [
    "OPERATORS",
    "attention",
    "decoder",
    "elementwise",
    "indexing",
    "int8",
    "movement",
    "products",
    "recurrent",
    "reductions",
    "rows",
    "windows",
]
