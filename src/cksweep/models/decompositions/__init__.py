"""Compound operators, written as simpler ones. Importing a module here registers its operators."""

from cksweep.models.decompositions import fused, products, quantised
from cksweep.models.decompositions.rewriting import DECOMPOSITIONS, decompose

__all__ = ["DECOMPOSITIONS", "decompose", "fused", "products", "quantised"]
