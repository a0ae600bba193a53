"""Rewrites of a graph that were once right on mild inputs alone. Each is held to onnxruntime on hard ones."""

import itertools

import numpy as np
import pytest
from graphs import agreeing, expected_of, floats, lowered, outputs_of, parsed
from ml_dtypes import int4, uint4

from cksweep.models.operators import windows
from cksweep.models.steps import Target

LOWEST = np.finfo(np.float32).min
# The first two queries see no key.
KEEP = np.tril(np.ones((1, 1, 6, 6), bool)) & (np.arange(6) >= 2)
QKV = {name: floats(1, 2, 6, 8, seed=seed) * 2 for seed, name in enumerate("qkv")}
HALVES = Target(halves=True)


def attention(masking, inputs=None, after="p = Identity(shares)", **constants):
    text = f"""t = Transpose<perm = [0, 1, 3, 2]>(k)
        product = MatMul(q, t)
        s = Mul(product, scale)
        {masking}
        shares = Softmax(masked)
        {after}
        y = MatMul(p, v)"""
    inputs = QKV | (inputs or {"keep": KEEP})
    return parsed(text, inputs, scale=0.35, zero=0.0, **constants), inputs


REPLACED = "masked = Where(keep, s, fill)"
ADDED = "bias = Where(keep, zero, fill) \n masked = Add(s, bias)"
FOR_EACH_HEAD = "m = Where(keep, zero, fill) \n bias = Add(m, slopes) \n masked = Add(s, bias)"
GUARDED = "blind = IsNaN(shares) \n p = Where(blind, other, shares)"


@pytest.mark.slow
@pytest.mark.parametrize("target", [Target(), HALVES], ids=["float32", "float16"])
def test_queries_that_see_no_key_get_what_onnxruntime_gives(oclgrind, target):
    cases = [
        attention(masking, fill=fill, slopes=floats(1, 2, 6, 6))
        for masking in (REPLACED, ADDED, FOR_EACH_HEAD)
        for fill in (-1e4, -1e9, LOWEST, -np.inf)
    ]
    cases += [attention(ADDED, after=GUARDED, fill=-np.inf, other=other) for other in (0.0, 0.5)]
    cases += [attention("masked = Add(s, bias)", {"bias": np.where(KEEP, 0, LOWEST).astype(np.float32)})]
    cases += [attention("masked = Add(s, s)")]
    agreeing(cases, oclgrind, target)


@pytest.mark.parametrize(("fill", "is_fused"), [(-1e4, False), (-1e9, True), (LOWEST, True)])
def test_a_replaced_score_is_fused_only_where_a_sum_does_the_same(fill, is_fused):
    steps, _ = lowered(attention(REPLACED, fill=fill)[0])
    assert ("attention" in [step.kind for step in steps.steps]) == is_fused


def rms_norm(before, after):
    return f"""{before}
        squares = Pow(wide, two)
        mean = ReduceMean(squares, last)
        shifted = Add(mean, epsilon)
        root = Sqrt(shifted)
        factor = Reciprocal(root)
        unit = Mul(wide, factor)
        {after}"""


NORM = {"two": 2.0, "last": np.array([-1]), "epsilon": 1e-6, "w": floats(24).astype(np.float16)}
NARROWED = "half = Cast<to = 10>(unit) \n y = Mul(half, w)"


@pytest.mark.slow
def test_casts_keep_their_place_in_norms_and_attention(oclgrind):
    x = floats(1, 5, 24) * 100
    x[0, 2, 7] = 90_000
    texts = [rms_norm("wide = Identity(x)", after) for after in (NARROWED, "y = Cast<to = 6>(unit)")]
    cases = [(parsed(text, {"x": x}, **NORM), {"x": x}) for text in texts]
    cases.append(
        attention(
            "masked = Identity(s)", {"v": QKV["v"].astype(np.float16)}, after="p = Cast<to = 10>(shares)"
        )
    )
    agreeing(cases, oclgrind, limit=2e-3)


def test_a_norm_between_two_casts_of_halves_runs_in_halves():
    model = parsed(rms_norm("wide = Cast<to = 1>(x)", NARROWED), {"x": np.ones((5, 24), np.float16)}, **NORM)
    (step,) = lowered(model)[0].steps
    assert (step.kind, step.entry.dtype) == ("norm", "float16")


def test_integers_never_pass_through_a_float(oclgrind):
    a = {"a": np.array([31, 3, -7, 101])}
    matrix = {"a": np.array([[2**24 + 1, 1], [0, 1]])}
    cases = [
        (parsed("y = Pow(a, five)", a, five=np.array(5)), a),
        (parsed("y = Pow(a, five)", a, five=5.0), a),
        (parsed("y = Pow(a, e)", a, e=np.array([0, -1, -2, 9])), a),
        (parsed("y = Gemm(a, a, a)", matrix), matrix),
    ]
    found = outputs_of([(lowered(model)[0], inputs) for model, inputs in cases], oclgrind)
    assert found[0]["y"].tolist() == [28629151, 243, -16807, 10510100501]
    assert found[1]["y"].tolist() == [28629151, 243, -16807, 10510100501]
    assert found[2]["y"].tolist() == [1, 0, 0, 101**9]
    assert found[3]["y"].tolist() == (matrix["a"] @ matrix["a"] + matrix["a"]).tolist()


def resized(length, opset, text, **constants):
    inputs = {"x": np.arange(length, dtype=np.float32).reshape(1, 1, 1, -1)}
    return parsed(text, inputs, opset=opset, **constants), inputs


def test_a_resize_picks_onnxruntimes_pixels(oclgrind):
    cases = [
        resized(20, 13, "y = Resize(x, , , sizes)", sizes=np.array([1, 1, 1, 26])),
        resized(9, 10, "y = Resize(x, scales)", scales=np.float32([1, 1, 1, 0.6])),
        resized(7, 19, 'y = Resize<mode = "linear">(x, , scales)', scales=np.float32([1, 1, 1, 1.1])),
    ]
    tie, shrunk, same = (each["y"].ravel() for each in agreeing(cases, oclgrind, limit=0))
    assert tie[19] == 14
    assert shrunk.tolist() == [0, 2, 4, 5, 7]
    assert same.tolist() == [*range(7)]


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "mode", "half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric align_corners".split()
)
def test_every_nearest_pixel_is_onnxruntimes(mode, rounding):
    text = f'y = Resize<nearest_mode = "{rounding}", coordinate_transformation_mode = "{mode}">(x, , , s)'
    for size, outputs in itertools.permutations(range(1, 36), 2):
        (expected,) = expected_of(*resized(size, 19, text, s=np.array([1, 1, 1, outputs]))).values()
        origins = windows._origins(mode, size, outputs, outputs / size, 0, 1)
        assert np.clip(windows._nearest(origins, rounding), 0, size - 1).tolist() == expected.ravel().tolist()


def grouped(attributes="", operands="", *, outputs="y, k2, v2", queries=4, past=0, last=(3, 3), **constants):
    inputs = {
        name: floats(2, queries, width, seed=width) for name, width in (("q", 32), ("k", 16), ("v", 16))
    }
    inputs |= {name: floats(2, 1, past, 16) for name in ("pk", "pv") if past}
    inputs |= {"last": np.int32(last)}
    text = f"""{outputs} = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1 {attributes}>(
        q, k, v, {"pk, pv" if past else ", "}, last, total {operands})"""
    return parsed(text, inputs, total=np.array(max(last) + 1, np.int32), **constants), inputs


@pytest.mark.slow
def test_onnxruntimes_own_operators_in_their_rarer_forms(oclgrind):
    rng = np.random.default_rng(0)
    tables = {"cos": floats(16, 8), "sin": floats(16, 8, seed=1)}
    x, ids = {"x": floats(1, 576)}, {"ids": np.array([9, 0, -1])}
    cases = [
        grouped(", causal = 0"),
        grouped(", causal = 0", queries=1, past=8, last=(5, 2)),
        grouped(last=(3, 1)),
        grouped(queries=1, past=64, last=(9, 4)),
        grouped(", do_rotary = 1", ", cos, sin, at", at=np.array([[5, 9, 2, 7], [1, 2, 3, 4]]), **tables),
        grouped(", do_rotary = 1", ", cos, sin, at", at=np.array([[5], [1]]), queries=1, past=3, **tables),
        (
            parsed(
                "y = com.microsoft.MatMulNBits<K = 576, N = 8, block_size = 128>(x, w, scales)",
                x,
                w=rng.integers(0, 256, (8, 5, 64), np.uint8),
                scales=floats(8, 5),
            ),
            x,
        ),
    ]
    unread, inputs = grouped()
    del unread.graph.output[1:]
    cases.append((unread, inputs))
    for dtype, zeros in itertools.product((int4, uint4), ("", ", zeros")):
        table, points = (rng.integers(0, 16, (10, width)).astype(dtype) for width in (48, 3))
        text = f"y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, scales {zeros})"
        cases.append((parsed(text, ids, opset=21, table=table, scales=floats(10, 3), zeros=points), ids))
    agreeing(cases, oclgrind)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (grouped(", sliding_window_cache = 1"), "does not implement sliding_window_cache=1"),
        (grouped(", local_window_size = 2, causal = 0"), "local_window_size"),
        (grouped(", of_tomorrow = 1"), "does not implement of_tomorrow=1"),
        (resized(3, 18, "y = Relu<leak = 0.5>(x)"), "does not implement leak=0.5"),
    ],
)
def test_an_attribute_that_is_not_implemented_is_refused_by_name(case, words):
    (reason,) = lowered(case[0])[0].reasons
    assert words in reason


COUNTS = {
    "a count": "places = NonZero(mask) \n n = Size(places)",
    "a later shape": "places = NonZero(mask) \n turned = Transpose(places) \n n = Shape<end = 1>(turned)",
    "a slice": "end = ReduceSum(mask) \n part = Slice(x, start, end) \n n = Shape(part)",
    "a branch": """places = NonZero(mask) \n count = Size(places) \n many = Greater(count, start)
        n = If(many) <then_branch = a () => (u) { u = Identity(start) },
                      else_branch = b () => (w) { w = Neg(start) }>""",
}


@pytest.mark.slow
@pytest.mark.parametrize("count", COUNTS.values(), ids=COUNTS)
def test_a_size_that_depends_on_the_data_is_never_a_constant(count):
    inputs = {"x": floats(4), "mask": np.ones(4, np.int64)}
    model = parsed(f"{count} \n f = Cast<to = 1>(n) \n y = Div(x, f)", inputs, start=np.array([1]))
    steps, _ = lowered(model, inputs)
    assert "the size that it gives depends on the data" in "; ".join(steps.reasons)


@pytest.mark.slow
def test_a_layer_whose_weights_float16_cannot_hold_stays_in_float32(oclgrind):
    inputs = {"x": floats(2, 32)}
    text = "h = MatMul(x, huge) \n g = MatMul(h, tiny) \n y = MatMul(g, usual)"
    model = parsed(text, inputs, huge=floats(32, 8) * 2e5, tiny=floats(8, 8) * 1e-5, usual=floats(8, 8))
    entries = lowered(model, target=HALVES)[0].entries
    assert [entry.dtype for entry in entries] == ["float32", "float32", "float16"]
    agreeing([(model, inputs)], oclgrind, HALVES)
