"""The operators of quantised models. A tensor of levels stands for (levels - zero point) * scale."""

from cksweep.models.operators.int8 import conversions, layers

__all__ = ["conversions", "layers"]
