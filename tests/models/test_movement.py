"""Data is not moved where its reader can find it in place, and the answers stay onnxruntime's."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import CATALOG, agreeing, expected_of, floats, lowered, outputs_of, parsed
from onnx import helper
from random_graphs import Graph
from test_random_graphs import limit_of, require_close

from cksweep.models.steps import Target
from cksweep.networks.reading import read_by_size
from cksweep.problems.network import LAYOUTS, Reading


def kinds(model, **options):
    return [step.kind for step in lowered(model, **options)[0].steps]


def attention_inputs(model):
    (entry,) = (each for each in lowered(model)[0].entries if each.program == "attention")
    return entry.inputs


def heads(batch, length):
    """Returns attention of the columns of `packed`, as [batch, heads, length, size] in `mixed`."""
    return f"""
        parts = Constant<value_ints = [{batch}, {length}, 3, 2, 4]>()
        split = Reshape(packed, parts)
        by_part = Transpose<perm = [2, 0, 3, 1, 4]>(split)
        q = Gather(by_part, zero)
        k = Gather(by_part, one)
        v = Gather(by_part, two)
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, kt)
    """


WEIGHTS = {"w": floats(8, 24, seed=1), "out": floats(8, 8, seed=2), "zero": 0, "one": 1, "two": 2}


def shifted_windows():
    """Windows of 2x2 in images of 4x4 that are rolled by a row, with a bias by head and a mask by window."""
    nodes = f"""
        top, rest = Split<axis = 1>(x, one_three)
        rolled = Concat<axis = 1>(rest, top)
        tiles = Reshape(rolled, tiled)
        windows = Transpose<perm = [0, 1, 3, 2, 4, 5]>(tiles)
        packed = MatMul(windows, w)
        {heads(12, 4)}
        biased = Add(scores, bias)
        by_window = Reshape(biased, windowed)
        masked = Add(by_window, mask)
        flat = Reshape(masked, unwindowed)
        shares = Softmax(flat)
        mixed = MatMul(shares, v)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        rows = Reshape(by_token, tiled)
        projected = MatMul(rows, out)
        untiled = Transpose<perm = [0, 1, 3, 2, 4, 5]>(projected)
        image = Reshape(untiled, whole)
        unrolled = Gather<axis = 1>(image, back)
        y = Add(unrolled, x)
    """
    inputs = {"x": floats(3, 4, 4, 8)}
    shapes = {"tiled": [3, 2, 2, 2, 2, 8], "windowed": [3, 4, 2, 4, 4], "unwindowed": [12, 2, 4, 4]}
    shapes |= {"whole": [3, 4, 4, 8], "one_three": [1, 3], "back": [3, 0, 1, 2]}
    masks = {"bias": floats(2, 4, 4, seed=3), "mask": np.where(floats(4, 1, 4, 4) < 0, -100, 0).astype("f")}
    return parsed(nodes, inputs, **WEIGHTS, **shapes, **masks), inputs


def tokens_first():
    """The products see the tokens before the batch, as those of PyTorch's MultiheadAttention do."""
    nodes = f"""
        swapped = Transpose<perm = [1, 0, 2]>(x)
        product = MatMul(swapped, w)
        packed = Transpose<perm = [1, 0, 2]>(product)
        {heads(3, 5)}
        shares = Softmax(scores)
        mixed = MatMul(shares, v)
        by_token = Transpose<perm = [2, 0, 1, 3]>(mixed)
        rows = Reshape(by_token, joined)
        projected = MatMul(rows, out)
        y = Transpose<perm = [1, 0, 2]>(projected)
    """
    inputs = {"x": floats(3, 5, 8)}
    return parsed(nodes, inputs, **WEIGHTS, joined=[5, 3, 8]), inputs


def three_products(last="y = Attention<q_num_heads = 2, kv_num_heads = 1, softcap = 0.5>(q, k, v)"):
    inputs = {"x": floats(2, 5, 8)}
    weights = {"wq": floats(8, 8), "wk": floats(8, 4, seed=1), "wv": floats(8, 4, seed=2), "b": floats(4)}
    nodes = f"q = MatMul(x, wq) k = MatMul(x, wk) bare = MatMul(x, wv) v = Add(b, bare) {last}"
    return parsed(nodes, inputs, 23, **weights), inputs


def test_shifted_windows_are_addresses_of_attention():
    model, _ = shifted_windows()
    assert kinds(model) == ["ip", "attention", "ip"]
    wanted = {"order": True, "mask_batch": 4, "mask_by_head": True, "v_pitch": 24, "v_start": 16}
    assert wanted.items() <= attention_inputs(model).items()


def test_transpositions_around_attention_cancel():
    model, _ = tokens_first()
    assert kinds(model) == ["ip", "attention", "ip"]
    assert "order" not in attention_inputs(model)


def test_products_of_one_input_are_joined_only_for_readers_that_take_columns():
    assert kinds(three_products()[0]) == ["ip", "attention"]
    assert kinds(three_products()[0], fuse=False).count("ip") == 3
    assert kinds(three_products("y = Mul(k, v)")[0]).count("ip") == 2


def with_positions():
    inputs = {"x": floats(2, 5, 16)}
    weights = {name: floats(16, 16, seed=seed) for seed, name in enumerate(["wq", "wk", "wv"])}
    nodes = """normal = LayerNormalization(x, scale) placed = Add(positions, normal)
        bare = MatMul(placed, wq) q = Add(bare, bias) k = MatMul(placed, wk) v = MatMul(normal, wv)
        y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v)"""
    return parsed(
        nodes, inputs, 23, **weights, scale=floats(16), bias=floats(16), positions=floats(5, 16)
    ), inputs


def test_constant_positions_become_the_bias_of_one_product(oclgrind):
    assert kinds(with_positions()[0])[1:] == ["ip", "attention"]
    agreeing([with_positions()], oclgrind, limit=1e-5)


def packed_products():
    rng, inputs = np.random.default_rng(0), {"x": floats(1, 5, 48)}
    nodes, constants = "", {"bias": floats(8)}
    for name, width in (("q", 8), ("k", 4), ("v", 4)):
        operands = f"x, w{name}, s{name}, z{name}" + ', "", bias' * (name == "q")
        nodes += f"{name} = com.microsoft.MatMulNBits<K = 48, N = {width}, block_size = 16>({operands}) "
        constants[f"w{name}"] = rng.integers(0, 256, (width, 3, 8), np.uint8)
        constants[f"s{name}"] = floats(width, 3, seed=len(nodes)) / 30
        constants[f"z{name}"] = rng.integers(0, 256, (width, 2), np.uint8)
    nodes += "y = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v)"
    return parsed(nodes, inputs, 23, **constants), inputs


def test_products_by_packed_weights_are_joined_too(oclgrind):
    assert kinds(packed_products()[0]).count("qgemm") == 1
    agreeing([packed_products()], oclgrind, limit=1e-5)


def reordered_result(order):
    inputs = {name: floats(2, 3, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    return parsed(f"mixed = Attention(q, k, v) y = Transpose<perm = {order}>(mixed)", inputs, 23), inputs


@pytest.mark.parametrize(("order", "layout"), [([0, 2, 1, 3], "bshd"), ([2, 0, 1, 3], "sbhd")])
def test_attention_writes_in_the_order_that_is_read_next(order, layout):
    model, _ = reordered_result(order)
    assert kinds(model) == ["attention"]
    assert attention_inputs(model)["y_layout"] == layout


def test_these_agree(oclgrind):
    cases = [shifted_windows(), tokens_first(), three_products(), reordered_result([2, 0, 1, 3])]
    agreeing(cases, oclgrind, limit=1e-5)


def inception(more=""):
    inputs, weights = {"x": floats(2, 4, 3, 5)}, {"a": floats(8, 4, 1, 1), "b": floats(4, 4, 1, 1, seed=1)}
    nodes = f"""left = Conv(x, a) bare = Conv(x, b) right = Relu(bare) both = Concat<axis = 1>(left, right)
        scaled = Mul(both, scale) last = Conv(scaled, c) {more or "y = Identity(last)"}"""
    return parsed(nodes, inputs, **weights, scale=floats(12, 1, 1), c=floats(4, 12, 1, 1)), inputs


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layers_write_their_parts_of_a_concat(oclgrind, layout):
    alone, shared, target = inception(), inception("y = Add(last, right)"), Target(layout)
    assert not any("Concat" in kind for kind in kinds(alone[0], target=target))
    assert any("Concat" in kind for kind in kinds(shared[0], target=target))
    agreeing([alone, shared], oclgrind, target, limit=1e-5)


def upsampling(attributes=""):
    inputs = {"x": floats(2, 4, 3, 5)}
    nodes = f"""low = Conv(x, a) high = ConvTranspose<strides = [2, 2] {attributes}>(low, w, bias)
        y = Conv(high, b)"""
    weights = {
        "a": floats(8, 4, 1, 1),
        "w": floats(8, 16, 2, 2),
        "bias": floats(16),
        "b": floats(4, 16, 1, 1),
    }
    return parsed(nodes, inputs, **weights), inputs


def test_upsampling_stays_in_the_convolutions_layout(oclgrind):
    target = Target("nhwc")
    assert kinds(upsampling()[0], target=target) == ["copy", "conv", "conv", "conv", "copy"]
    shifted = upsampling(", pads = [1, 1, 0, 0], output_padding = [1, 1]")
    agreeing([upsampling(), shifted], oclgrind, target, limit=1e-5)


def test_each_layout_lists_the_same_layers_of_an_upsampling():
    onnx.save(upsampling()[0], "net.onnx")
    (listing,) = read_by_size(Path("net.onnx"), Reading(), CATALOG, in_any_layout=True).values()
    flops = [entry.flops for entry in listing.entries]
    assert [entry.in_layouts["nhwc"].flops for entry in listing.entries] == flops


def decoding():
    """A step of a decoder that scales its queries and keys by position, and gives out its longer caches."""
    nodes = """cosine = Cos(angles) q = Mul(x, cosine) k = Add(x, cosine) v = Neg(x)
        keys = Concat<axis = 2>(past_keys, k) values = Concat<axis = 2>(past_values, v)
        y = Attention(q, keys, values)"""
    inputs = {name: floats(1, 2, 300, 8, seed=seed) for seed, name in enumerate(["past_keys", "past_values"])}
    inputs |= {"x": floats(1, 2, 1, 8), "angles": floats(8)}
    model = parsed(nodes, inputs, 23)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, ["keys", "values"]))
    return model, inputs


@pytest.mark.parametrize("is_cpu", [False, True])
def test_independent_small_kernels_share_a_launch(oclgrind, is_cpu):
    target = Target(is_cpu=is_cpu, halves=True)
    first, second, attention, _ = lowered(decoding()[0], target=target)[0].steps
    assert [len(first.members), len(second.members), attention.kind] == [3, 3, "attention"]
    agreeing([decoding()], oclgrind, target)


def windowed(operator, queries, past):
    inputs = {"q": floats(1, queries, 16) * 3, "k": floats(1, queries, 8, seed=1), "v": floats(1, queries, 8)}
    inputs |= {"pk": floats(1, 1, past, 8, seed=2), "pv": floats(1, 1, past, 8, seed=3)}
    lengths = {"last": np.int32([past + queries - 1]), "total": np.int32(past + queries)}
    return parsed(f"y, ks, vs = {operator}", inputs, 23, **lengths), inputs


@pytest.mark.parametrize(("queries", "past"), [(1, 9), (7, 2)])
def test_group_query_attention_has_a_sliding_window_and_a_soft_cap(oclgrind, queries, past):
    attributes = "num_heads = 2, kv_num_heads = 1, local_window_size = 3, softcap = 1.5"
    case = windowed(
        f"com.microsoft.GroupQueryAttention<{attributes}>(q, k, v, pk, pv, last, total)", queries, past
    )
    assert {"window": 3, "softcap": 1.5}.items() <= attention_inputs(case[0]).items()
    agreeing([case], oclgrind, limit=1e-5)


def agreeing_steps(grown_by, count, device):
    """Holds random graphs of one kind to onnxruntime, and returns all their steps."""
    runs, wanted = [], []
    for seed in range(count):
        graph, target = Graph(seed), Target(LAYOUTS[seed % 3], is_cpu=seed % 2 == 0, halves=seed % 5 == 0)
        model, inputs = graph.model(1, first=[getattr(graph, grown_by)]), graph.unseen_inputs()
        runs.append((lowered(model, target=target)[0], inputs))
        wanted.append((expected_of(model, inputs), limit_of(graph, halves=target.halves), seed))
    for outputs, about in zip(outputs_of(runs, device), wanted, strict=True):
        require_close(outputs, *about)
    return [step for steps, _ in runs for step in steps.steps]


@pytest.mark.slow
def test_random_branches_agree(oclgrind):
    joins = [step for step in agreeing_steps("branches", 24, oclgrind) if "Concat" in step.kind]
    assert 0 < len(joins) < 16


@pytest.mark.slow
def test_random_blocks_agree(oclgrind):
    found = [step.entry.inputs for step in agreeing_steps("block", 40, oclgrind) if step.kind == "attention"]
    assert len(found) == 40
    drawn = {name for inputs in found for name in inputs}
    assert drawn >= {"order", "softcap", "k_pitch", "mask_batch", "mask_by_head", "mask_by_query"}
