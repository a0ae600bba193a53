"""GGUF models, as the gguf package writes them."""

import struct
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
from onnx_text import total

Type = gguf.GGMLQuantizationType


def written(
    *,
    width=64,
    inner=96,
    vocabulary=5000,
    blocks=2,
    heads=(4, 2),
    kinds=None,
    more=(),
    settings=(),
    **options,
):
    """Writes a Llama with tied embeddings. `kinds` gives some tensors another type than Q4_0."""
    writer = gguf.GGUFWriter("model.gguf", "llama", **options)
    writer.add_block_count(blocks)
    writer.add_embedding_length(width)
    writer.add_head_count(heads[0])
    writer.add_head_count_kv(heads[1])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_token_list([f"token {at}" for at in range(vocabulary)])
    writer.add_token_scores([0.0] * vocabulary)
    for name, value in settings:
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(name, value)
    kv = width // heads[0] * heads[1]
    block = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (kv, width), "attn_v": (kv, width)}
    block |= {"attn_output": (width, width), "ffn_norm": (width,), "ffn_gate": (inner, width)}
    block |= {"ffn_up": (inner, width), "ffn_down": (width, inner)}
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{at}.{role}": shape for at in range(blocks) for role, shape in block.items()}
    for name, shape in (shapes | dict(more)).items():
        kind = (kinds or {}).get(name, Type.Q4_0 if len(shape) > 1 else Type.F32)
        stored = np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
        writer.add_tensor(name if name.endswith(".bias") else f"{name}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path("model.gguf")


def by_name(listed):
    return {each["name"]: each for each in listed}


def test_a_model_gives_a_step_of_decoding_and_a_prompt(here):
    listed = here.problems(written(kinds={"token_embd": Type.Q8_0}))
    decoding, prompt = (
        by_name(each for each in listed if each["sizes"] == f"tokens={tokens}, context=1024")
        for tokens in (1, 128)
    )
    assert len(decoding) + len(prompt) == len(listed) == 2 * (2 * 10 + 2)
    assert (
        decoding["blk.1.ffn_down"]["inputs"].items() >= {"m": 1, "n": 64, "k": 96, "format": "q4_0"}.items()
    )
    assert prompt["output"]["inputs"].items() >= {"m": 1, "n": 5000, "format": "q8_0"}.items()
    assert (
        prompt["blk.0.attn_norm"]["inputs"].items() >= {"height": 128, "kind": "rms", "epsilon": 1e-6}.items()
    )
    heads = {
        "heads": 4,
        "kv_heads": 2,
        "head_size": 16,
        "queries": 128,
        "keys": 1024,
        "causal": True,
        "cache": True,
    }
    assert prompt["blk.0.attention"]["inputs"].items() >= heads.items()
    assert (
        total(decoding.values()) == 2 * (2 * 64 * (2 * 64 + 2 * 32 + 3 * 96) + 4 * 64 * 1024) + 2 * 5000 * 64
    )


def test_the_sizes_are_the_users(here):
    listed = here.problems(written(), "--input-shape", "tokens=3,context=7", "--batch", 2, CK_DTYPE="float16")
    assert by_name(listed)["blk.0.attn_q"]["inputs"]["m"] == 6
    assert by_name(listed)["blk.0.attention"]["inputs"]["keys"] == 7
    assert {each["dtype"] for each in listed} == {"float16"}
    assert "but must be from 1 to the context" in here.refusal(
        "problems", "model.gguf", "--input-shape", "tokens=9,context=8"
    )
    assert "context" in here.refusal("problems", "model.gguf", "--input-shape", "contxt=9")


def test_a_layer_that_cannot_run_costs_only_itself(here):
    more = {"blk.0.ssm_conv1d": (8, 32), "blk.1.ffn_up_exps": (8, 96, 64)}
    kinds = {"blk.0.attn_k": Type.MXFP4, "blk.0.attn_v": Type.F32}
    path = written(kinds=kinds, more=more, settings=[("llama.expert_used_count", 2)])
    data = path.read_bytes()
    for name, number in ((b"blk.1.attn_q.weight", 999), (b"blk.1.ffn_down.weight", Type.Q4_K)):
        at = data.index(name) + len(name) + 4 + 16
        data = data[:at] + struct.pack("<I", number) + data[at + 4 :]
    path.write_bytes(data)
    listed = by_name(here.problems(path, "--input-shape", "tokens=1"))
    assert {name: each["unsupported"] for name, each in listed.items() if each["unsupported"]} == {
        "blk.0.attn_k": "qgemm has no kernels for blocks of the type mxfp4",
        "blk.0.ssm_conv1d": "cksweep does not know what the model does with this tensor",
        "blk.1.attn_q": "qgemm has no kernels for blocks of the type number 999",
        "blk.1.ffn_down": "k is 96, which is no multiple of the 256 weights in a block of q4_k",
    }
    assert (listed["blk.0.attn_v"]["program"], listed["blk.1.ffn_up_exps"]["repeats"]) == ("ip", 2)
    assert "Cannot run: 4." in here.cksweep("problems", path, "--input-shape", "tokens=1").out
    assert (
        "# blk.0.attention: benchdnn has no descriptor" in here.cksweep("problems", path, "--descriptors").out
    )


def one_pass(here, path):
    return by_name(here.problems(path, "--input-shape", "tokens=2,context=8"))


def test_a_block_that_only_drafts_tokens_is_no_part_of_a_pass(here):
    ordinary = one_pass(here, written())
    more, settings = {"blk.2.nextn.eh_proj": (64, 128)}, [("llama.nextn_predict_layers", 1)]
    assert one_pass(here, written(blocks=3, more=more, settings=settings)) == ordinary


@pytest.mark.parametrize("pattern", [[True, False], 2, None])
def test_a_block_with_a_window_has_its_own_head_size(here, pattern):
    named = {"key_length": 32, "value_length": 32, "key_length_swa": 16, "value_length_swa": 16}
    named["sliding_window_pattern"] = pattern
    settings = [(f"llama.attention.{name}", value) for name, value in named.items() if value]
    more = {"blk.0.attn_q_norm": (16,), "blk.1.attn_q": (128, 64)}
    listed = one_pass(here, written(more=more, settings=settings))
    attentions = [listed[f"blk.{block}.attention"] for block in (0, 1)]
    assert [(each["inputs"]["head_size"], each["flops"]) for each in attentions] == [(16, 4096), (32, 8192)]
    assert not any(each["unsupported"] for each in attentions)
    assert listed["blk.0.attn_q_norm"]["inputs"]["height"] == 2 * 4


def test_a_block_with_no_heads_of_keys_has_no_attention(here):
    whole = one_pass(here, written())
    del whole["blk.1.attention"]
    assert one_pass(here, written(settings=[("llama.attention.head_count_kv", [2, 0])])) == whole


def test_the_experts_biases_are_part_of_their_products(here):
    more = {"blk.1.ffn_up_exps": (8, 96, 64), "blk.1.ffn_up_exps.bias": (8, 96)}
    kinds = dict.fromkeys(more, Type.F32)
    listed = one_pass(here, written(more=more, kinds=kinds, settings=[("llama.expert_used_count", 2)]))
    assert listed["blk.1.ffn_up_exps"]["inputs"]["bias"]
    assert [name for name in listed if "bias" in name] == []


def test_the_other_byte_order_reads_alike(here):
    assert here.problems(written()) == here.problems(written(endianess=gguf.GGUFEndian.BIG))


def text(word):
    return struct.pack("<Q", len(word)) + word


def by_hand(*settings, tensors=()):
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(settings)), *settings, *tensors])


BYTES = struct.pack("<IQ", 0, 4096) + bytes(4096)
BLOCKS = text(b"None.block_count") + struct.pack("<IQ", 10, 1 << 32)


@pytest.mark.parametrize(
    "data, said",
    [
        (by_hand(text(b"a") + struct.pack("<IIQ", 9, 9, 512) + BYTES * 512), "a list holds lists"),
        (by_hand(text(b"a") + struct.pack("<IIQ", 9, 10, 1 << 32)), "before the end of its header"),
        (by_hand(text(b"a") + struct.pack("<IIQ", 9, 8, 1 << 32)), "limit of 4,000,000 words"),
        (by_hand(text(b"a") + struct.pack("<IQ", 8, 1 << 35)), "before the end of its header"),
        (by_hand(tensors=[text(b"a") + struct.pack("<I", 2**32 - 1)]), "too many axes"),
        (by_hand(*[b""] * 2001), "limit of 2,000 settings"),
        (by_hand(tensors=[b""] * 50_001), "limit of 50,000 tensors"),
        (by_hand(BLOCKS, BLOCKS), "a name occurs twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_cannot_ask_for_much_time_or_memory(here, data, said):
    assert said in here.refusal("problems", here.write("model.gguf", data + bytes(64)))


@pytest.mark.slow
def test_a_tiny_file_that_names_a_huge_tensor_allocates_nothing(here):
    huge = text(b"output.weight") + struct.pack("<IQQIQ", 2, 1 << 16, 1 << 17, Type.F32, 0)  # 32 GiB
    path = here.write("model.gguf", by_hand(BLOCKS, tensors=[huge]))
    tracemalloc.start()
    try:
        result = here.run("--problems", path, "--input-shape", "tokens=1", status=None)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    assert result["status"] == "too_large"


def test_a_cut_file_is_read_if_its_header_is_whole(here):
    path = written()
    data, whole = path.read_bytes(), here.problems(path)
    header = gguf.GGUFReader(path).data_offset
    path.write_bytes(data[:header])
    assert here.problems(path) == whole
    assert "cut short" in here.cksweep("problems", path).err
    for length in (4, 20, 300, header // 2, header - 100):
        path.write_bytes(data[:length])
        assert "before the end of its header" in here.refusal("problems", path)


@pytest.mark.slow
def test_a_damaged_header_is_read_or_refused(here):
    data, rng = written(vocabulary=32, blocks=1).read_bytes(), np.random.default_rng(0)
    header = gguf.GGUFReader("model.gguf").data_offset
    for _ in range(40):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(4, header)] = rng.choice([0, 1, 127, 255])
        here.write("damaged.gguf", damaged.tobytes())
        try:
            assert here.cksweep("problems", "damaged.gguf").out
        except AssertionError:
            assert "damaged.gguf" in here.refusal("problems", "damaged.gguf")


@pytest.mark.slow
def test_a_sweep_bounds_the_tokens_a_second(here):
    here.experiment(
        "problems: [{file: model.gguf, input_shape: 'tokens=2,context=40'}]\nbudget: {trials: 1}\n"
    )
    written(vocabulary=64, blocks=1)
    here.sweep()
    report = Path("results/report.md").read_text()
    (line,) = (line for line in report.splitlines() if line.startswith("| tokens a second"))
    seconds = sum(float(row["median_s"]) * int(row["repeats"]) for row in here.table())
    assert float(line.split("at most ")[1].strip(" |").replace(",", "")) == pytest.approx(
        2 / seconds, rel=0.01
    )
    assert "100% of the FLOPs" in report and "1 activation" in report and "sampling" in report
