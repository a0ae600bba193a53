"""Writes a GGUF file with a well-known model's sizes and types of block, and seeded weights, for timing.

Usage: seeded_gguf.py NAME FILE
"""

import sys
from pathlib import Path

from gguf import GGMLQuantizationType as Type

from cksweep.models.importers.gguf.seeded import DecoderSizes, write_seeded

MODELS = {
    "llama2-7b-q4_0": DecoderSizes(4096, 11008, 32, 32, 32, 32000, False, Type.Q4_0),
    "llama3-8b-q4_k_m": DecoderSizes(4096, 14336, 32, 32, 8, 128256, False, Type.Q4_K),
    "llama3.2-3b-q8_0": DecoderSizes(3072, 8192, 28, 24, 8, 128256, True, Type.Q8_0),
    "llama3.2-1b-q4_0": DecoderSizes(2048, 8192, 16, 32, 8, 128256, True, Type.Q4_0),
    "llama3.2-1b-q4_k_m": DecoderSizes(2048, 8192, 16, 32, 8, 128256, True, Type.Q4_K),
}


if __name__ == "__main__":
    write_seeded(MODELS[sys.argv[1]], Path(sys.argv[2]))
