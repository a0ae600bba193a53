"""A transformer's layers in ONNX, as single operators and as exporters spell them out."""

from pathlib import Path

import numpy as np
import pytest
from onnx_text import saved, total

from cksweep.catalog.loading import Catalog
from cksweep.networks.reading import read_file
from cksweep.problems.network import Reading

CONSTANTS = {"two": np.float32(2), "one": np.float32(1), "tiny": np.float32(1e-6), "w": (8,), "b": (8,)}
SPREAD = "p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, tiny) s = Sqrt(e)"
CENTRED = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)"


def heavy(listed):
    return [(each["program"], len(each["fused"])) for each in listed]


@pytest.mark.parametrize(
    ("nodes", "kind", "fused"),
    [
        (f"{CENTRED} {SPREAD} n = Div(d, s) g = Mul(n, w) y = Add(g, b)", "layer", 8),
        (f"d = Relu(x) {SPREAD} r = Div(one, s) n = Mul(d, r) y = Mul(w, n)", "rms", 6),
        (f"d = Relu(x) {SPREAD} r = Reciprocal(s) n = Mul(r, d) y = Add(n, x)", "rms", 5),
        ("y = LayerNormalization<epsilon=1e-6>(x, w, b)", "layer", 0),
        ("y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-6>(x, x, w)", "rms", 0),
    ],
)
def test_a_norm(here, nodes, kind, fused):
    (norm,) = here.problems(saved(f"(float[2,3,8] x) => (float[2,3,8] y) {{ {nodes} }}", **CONSTANTS))
    assert norm["inputs"] == {"width": 8, "height": 6, "batch": 1, "kind": kind, "epsilon": 1e-6}
    assert len(norm["fused"]) == fused


@pytest.mark.parametrize(
    "nodes",
    [
        f"{CENTRED} {SPREAD} n = Div(x, s)",
        f"{CENTRED} {SPREAD} n = Div(s, d)",
        f"{CENTRED} {SPREAD.replace('-1', '1')} n = Div(d, s)",
        f"{CENTRED} {SPREAD} k = Div(d, s) n = Add(k, v)",
    ],
)
def test_what_only_looks_like_a_norm(here, nodes):
    path = saved(f"(float[2,3,8] x) => (float[2,3] y) {{ {nodes} y = MatMul(n, w) }}", **CONSTANTS)
    assert heavy(here.problems(path)) == [("sgemm", 0)]


ATTENTION = """(float[2,6,3,8] q, float[2,2,3,8] new, float[2,2,4,8] past, float[2,1,3,7] mask)
    => (float[2,6,3,8] y, float[2,2,7,8] all OUTPUTS) {
  old = Identity(past) all = Concat<axis=2>(old, new)
  apart = Unsqueeze(all, axes) copies = Expand(apart, wide)
  k = Reshape(copies, heads) turned = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, turned) scaled = Div(s, two)
  masked = Add(scaled, mask) p = Softmax<axis=-1>(masked)
  lost = IsNaN(p) kept = Where(lost, zero, p) y = MatMul(kept, k) }"""
SHAPES = {"axes": [2], "wide": [2, 2, 3, 7, 8], "heads": [2, 6, 7, 8], "zero": np.zeros((), np.float32)}


def test_spelled_out_attention_with_shared_heads_and_a_cache(here):
    path = saved(ATTENTION.replace("OUTPUTS", ""), **CONSTANTS, **SHAPES)
    (fused,) = here.problems(path)
    sizes = {"batch": 2, "heads": 6, "kv_heads": 2, "queries": 3, "keys": 7, "head_size": 8}
    options = {"causal": False, "scale": 0.5, "mask": True, "cache": False, "layout": "bhsd"}
    assert fused["inputs"].items() >= (sizes | options).items()
    assert [entry.tokens for entry in read_file(Path(path), Reading(), Catalog()) if entry.program] == [6]
    apart = here.problems(path, "--no-fuse")
    assert heavy(apart) == [("sgemm", 0), ("softmax", 0), ("sgemm", 0)] and total(apart) == total([fused])


def test_shares_that_the_model_gives_out_are_not_fused_away(here):
    path = saved(ATTENTION.replace("OUTPUTS", ", float[2,6,3,7] p"), **CONSTANTS, **SHAPES)
    assert [each["program"] for each in here.problems(path)] == ["sgemm", "softmax", "sgemm"]


@pytest.mark.parametrize(
    ("k", "more", "reason"),
    [(64, "", None), (64, ", z", None), (40, "", None), (64, ", s", "zero points that are floats")],
)
def test_matmulnbits(here, k, more, reason):
    node = f"y = com.microsoft.MatMulNBits<K={k}, N=5, bits=4, block_size=32>(x, w, s{more})"
    weights = {"w": np.zeros((5, 2, 16), np.uint8), "s": (10,), "z": np.zeros(5, np.uint8)}
    (entry,) = here.problems(saved(f"(float[1,3,{k}] x) => (float[1,3,5] y) {{ {node} }}", **weights))
    assert (entry["program"], entry["flops"], entry["inputs"]["k"]) == ("qgemm", 30 * k, 64)
    assert entry["inputs"].items() >= {"format": "nbits", "block": 32, "zero_points": bool(more)}.items()
    assert reason in entry["unsupported"] if reason else not entry["unsupported"]
