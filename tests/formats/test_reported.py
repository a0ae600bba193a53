"""A small file for each kind of misreading that other tools' users have reported, with its right reading."""

import numpy as np
import pytest
from onnx_text import descriptors, saved, total

DECODER = """(float[batch, new, 8] x, float[batch, old, 8] past{}) => (float[] s) {{
    k = Concat <axis = 1> (past, x)
    t = Transpose <perm = [0, 2, 1]> (k)
    s = MatMul (x, t)
}}"""
# The graph, its opset and weights, the options, its FLOPs and its problems.
ONNX = {
    "deconv-uncounted": (
        """(float[1, 6, 7, 7] x) => (float[] up) {
            c = Conv (x, w)
            up = ConvTranspose <pads = [1, 1, 1, 1], strides = [2, 2]> (c, u)
        }""",
        {"w": (10, 6, 1, 1), "u": (10, 5, 4, 4)},
        "",
        84280,
        ["--dir=FWD_D mb1ic6oc10_ih7oh7kh1ph0", "--dir=BWD_D mb1ic5oc10_ih14oh7kh4sh2ph1"],
    ),
    "products-uncounted": (
        """(float[1, 12, 24] x) => (float[] o) {
            s = Einsum <equation = "bqd,bkd->bqk"> (x, x)
            p = Softmax (s)
            o = Einsum <equation = "bqk,bkd->bqd"> (p, x)
        }""",
        {},
        "",
        13824,
        ["--wtag=ba 12x24:24x12", "12x12", "12x12:12x24"],
    ),
    "products-uncounted-2": (
        """(float[15, 1, 8] x) => (float[] o) {
            h = GRU <hidden_size = 20> (x, w, r)
            o = MatMul (h, v)
        }""",
        {"w": (1, 60, 8), "r": (1, 60, 20), "v": (20, 3)},
        "",
        52200,
        [
            "--dir=FWD_D mb15ic8oc60",
            *["--dir=FWD_D mb1ic20oc40", "--dir=FWD_D mb1ic20oc20"]
            * 15,  # the last gate waits for the others
            "--dir=FWD_D mb15ic20oc3",
        ],
    ),
    "fused-operators": (
        """(float[1, 2, 10, 10] x) => (float[] b) {
            a = com.microsoft.FusedConv <activation = "Relu"> (x, w)
            b = Conv (a, v)
        }""",
        {"w": (6, 2, 3, 3), "v": (4, 6, 1, 1)},
        "",
        16896,
        ["--dir=FWD_D --attr-post-ops=relu mb1ic2oc6_ih10oh8kh3ph0", "--dir=FWD_D mb1ic6oc4_ih8oh8kh1ph0"],
    ),
    "batch-overrides-size": (
        """(float[batch, 2, 6, 6] image, float[boxes_n, 4] boxes) => (float[] e) {
            c = Conv (image, w)
            e = MatMul (boxes, v)
        }""",
        {"w": (3, 2, 1, 1), "v": (4, 16)},
        "--batch 2 --input-shape boxes_n=40",
        5984,
        ["--dir=FWD_D mb2ic2oc3_ih6oh6kh1ph0", "--dir=FWD_D mb40ic4oc16"],
    ),
    "first-axis-taken-for-batch": (
        "(float[seq_len, 1, 12] x) => (float[] o) { o = MatMul (x, w) }",
        {"w": (12, 5)},
        "--input-shape 30x1x12 --batch 1",
        3600,
        ["--dir=FWD_D mb30ic12oc5"],
    ),
    "batch-lost-midway": (
        """(float[1, 3, 5, 5] x) => (float[] b) {
            a = Conv (x, w)
            u = Resize (a, "", "", sizes)
            b = Conv (u, v)
        }""",
        {"w": (4, 3, 1, 1), "sizes": [1, 4, 10, 10], "v": (2, 4, 3, 3)},
        "--batch 8",
        78528,
        ["--dir=FWD_D mb8ic3oc4_ih5oh5kh1ph0", "--dir=FWD_D mb8ic4oc2_ih10oh8kh3ph0"],
    ),
    "ceil-pool": (
        """(float[1, 3, 9, 9] x) => (float[] c) {
            p = MaxPool <ceil_mode = 1, kernel_shape = [2, 2], pads = [1, 1, 1, 1], strides = [2, 2]> (x)
            c = Conv (p, w)
        }""",
        {"opset": 13, "w": (4, 3, 1, 1)},
        "",
        600,
        ["--dir=FWD_D mb1ic3oc4_ih5oh5kh1ph0"],
    ),
    "resize-rounding": (
        """(float[1, 2, 20, 20] x) => (float[] c) {
            r = Resize (x, "", scales)
            c = Conv (r, w)
        }""",
        {"opset": 13, "scales": np.float32([1, 1, 0.9, 0.9]), "w": (3, 2, 1, 1)},
        "",
        3888,
        ["--dir=FWD_D mb1ic2oc3_ih18oh18kh1ph0"],
    ),
    "deconv-same-size": (
        """(float[1, 3, 5, 5] x) => (float[] c) {
            up = ConvTranspose <auto_pad = "SAME_UPPER", output_padding = [1, 1], strides = [2, 2]> (x, u)
            c = Conv (up, w)
        }""",
        {"u": (3, 2, 3, 3), "w": (4, 2, 1, 1)},
        "",
        4300,
        ["--dir=BWD_D mb1ic2oc3_ih10oh5kh3sh2ph1", "--dir=FWD_D mb1ic2oc4_ih10oh10kh1ph0"],
    ),
    "function-default": (
        """(float[1, 2, 13, 13] x) => (float[] c) { c = local.Block (x, w) }
        <domain: "local", opset_import: ["" : 17]>
        Block <p: ints = [2, 2]> (i, k) => (o) { o = Conv <strides: ints = @p> (i, k) }""",
        {"w": (4, 2, 3, 3)},
        "",
        5184,
        ["--dir=FWD_D mb1ic2oc4_ih13oh6kh3sh2ph0"],
    ),
    "static-shape-unknown": (
        """(float[1, 7, 7] x, float[1, 7, 4] v) => (float[] o) {
            m = LessOrEqual (x, z)
            a = Where (m, z, x)
            p = Softmax (a)
            o = MatMul (p, v)
        }""",
        {"opset": 14, "z": np.float32(0)},
        "",
        392,
        ["7x7", "7x7:7x4"],
    ),
    "decoder-sizes": (DECODER.format(""), {}, "--input-shape new=9 --input-shape old=0", 1296, ["9x8:8x9"]),
    "decoder-sizes-2": (
        DECODER.format(', float[batch, 1, "old + 1"] mask'),
        {},
        "--input-shape new=1 --input-shape old=20",
        336,
        ["1x8:8x21"],
    ),
}


@pytest.mark.parametrize("case", ONNX)
def test_an_onnx_model_reads_as_it_runs(here, case):
    graph, weights, options, flops, problems = ONNX[case]
    listed = here.problems(saved(graph, **weights), *options.split())
    assert descriptors(listed) == problems
    assert total(listed) == flops


def caffe(shape, *layers):
    """A chain of layers, each a type and its parameters."""
    lines = [f'input: "b0" input_shape {{ dim: {shape} }}'] if shape else []
    for at, (kind, fields) in enumerate(layers):
        bottom = f'bottom: "b{at}"' if shape or at else ""
        lines.append(f'layer {{ name: "l{at + 1}" type: "{kind}" {bottom} top: "b{at + 1}" {fields} }}')
    return "\n".join(lines)


def convolution(outputs, fields="kernel_size: 1"):
    return "Convolution", f"convolution_param {{ num_output: {outputs} {fields} }}"


POOLING = "Pooling", "pooling_param { pool: MAX kernel_size: 2 stride: 2 torch_pooling: true }"
RESIZED = "transform_param { resize_param { height: 24 width: 32 } } data_param { batch_size: 2 }"
UPSAMPLE = "Upsample", "upsample_param { scale: 2 }"
TEXTS = {
    "caffe-hole": (
        caffe([1, 4, 15, 15], convolution(6, "kernel_size: 3 pad: 4 hole: 4"), convolution(2)),
        102600,
        ["mb1ic4oc6_ih15oh15kh3ph4dh3", "mb1ic6oc2_ih15oh15kh1ph0"],
    ),
    "caffe-ignored-field": (caffe([1, 3, 7, 7], POOLING, convolution(4)), 216, ["mb1ic3oc4_ih3oh3kh1ph0"]),
    "caffe-fork-layer": (
        caffe([1, 3, 8, 8], convolution(4), UPSAMPLE, convolution(2)),
        5632,
        ["mb1ic3oc4_ih8oh8kh1ph0", "mb1ic4oc2_ih16oh16kh1ph0"],
    ),
    "caffe-resize-param": (
        caffe(None, ("AnnotatedData", RESIZED), convolution(4)),
        36864,
        ["mb2ic3oc4_ih24oh24kh1ph0_iw32ow32kw1pw0"],
    ),
    "benchdnn-ignored": ("--matmul --strides=1x12:1x7: 12x7:7x9", 1512, ["--stag=ba --wtag=ba 12x7:7x9"]),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_text_file_reads_as_its_own_tool_reads_it(here, case):
    text, flops, problems = TEXTS[case]
    listed = here.problems(here.write("net", text))
    assert descriptors(listed) == problems
    assert total(listed) == flops


def test_a_misspelt_caffe_field_is_refused_and_any_other_unknown_one_is_named(here):
    net = here.write("net", caffe([1, 3, 9, 9], convolution(4, "kernel_size: 3 strides: 2")))
    assert "line 2: layer 'l1': unknown field 'strides' (did you mean stride?)" in here.refusal(
        "problems", net
    )
    net = here.write("net", caffe([1, 3, 9, 9], convolution(4, "kernel_size: 3 pad_type: SAME")))
    done = here.cksweep("problems", net)
    assert "line 2: the unknown field 'pad_type' is ignored" in done.err
    assert "[1] its field pad_type is ignored" in done.out


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ("--bia-dt=f32 --bia_mask=1", "not as bia_mask=1 says"),
        ("--strides=16x1::", "not strides of 16x1"),
        ("--strides=::1x12", "not ba"),
        ("--ld_src=16", "not ld-src=16"),
    ],
)
def test_a_benchdnn_layout_or_bias_that_does_not_run_is_noted(here, options, note):
    (entry,) = here.problems(here.write("list", f"--matmul {options} 12x7:7x9"))
    assert note in entry["note"]
    assert entry["flops"] == 1512


@pytest.mark.parametrize(
    ("kind", "fields", "top"),
    [
        ("Upsample", "upsample_param { scale: 2 pad_out_h: true }", (4, 17, 18)),
        ("Upsample", "upsample_param { upsample_h: 5 upsample_w: 6 }", (4, 5, 6)),
        ("Interp", "interp_param { zoom_factor: 8 }", (4, 65, 65)),
        ("Interp", "interp_param { shrink_factor: 4 pad_beg: 0 pad_end: -1 }", (4, 2, 2)),
        ("Interp", "interp_param { height: 60 width: 30 }", (4, 60, 30)),
        (
            "PSROIPooling",
            "psroi_pooling_param { output_dim: 21 group_size: 7 spatial_scale: 0.0625 }",
            (21, 7, 7),
        ),
        ("Reorg", "reorg_param { stride: 3 }", (36, 3, 3)),
        ("Reorg", "reorg_param { stride: 2 reverse: true }", (1, 18, 18)),
        ("Deconvolution", "convolution_param { num_output: 2 kernel_size: 4 stride: 2 pad: 1 }", (2, 18, 18)),
    ],
)
def test_the_layers_of_caffes_forks_give_their_shapes(here, kind, fields, top):
    after = here.problems(here.write("net", caffe([1, 4, 9, 9], (kind, fields), convolution(1))))[-1][
        "inputs"
    ]
    assert (after["channels"], after["height"], after["width"]) == top


def test_caffes_deconvolution_and_lstm_are_problems(here):
    up = "Deconvolution", "convolution_param { num_output: 5 kernel_size: 4 stride: 2 pad: 1 }"
    listed = here.problems(here.write("net", caffe([1, 10, 7, 7], up)))
    assert descriptors(listed) == ["--dir=BWD_D mb1ic5oc10_ih14oh7kh4sh2ph1"]
    listed = here.problems(
        here.write("net", caffe([15, 2, 8], ("LSTM", "recurrent_param { num_output: 20 }")))
    )
    assert total(listed) == 2 * 15 * 2 * 80 * (8 + 20)


def test_an_unknown_caffe_layer_costs_only_the_layers_after_it(here):
    net = here.write("net", caffe([1, 3, 8, 8], convolution(4), ("Mystery", ""), convolution(2)))
    before, mystery, after = here.problems(net)
    assert (before["flops"], before["unsupported"]) == (1536, None)
    assert "does not know the layer type Mystery" in mystery["unsupported"]
    assert "--input-shape b2=NxCxHxW" in after["unsupported"]
    assert "layers with unknown FLOPs: 2" in here.cksweep("problems", net).out
    assert here.problems(net, "--input-shape", "b2=1x4x2x2")[2]["flops"] == 64


def test_caffe_layers_fuse_in_place_but_not_past_a_blob_that_two_layers_read(here):
    block = [
        convolution(4, "kernel_size: 1 bias_term: false"),
        ("BatchNorm", ""),
        ("Scale", "scale_param { bias_term: true }"),
        ("ReLU", ""),
    ]
    text = caffe([1, 3, 8, 8], *block)
    in_place = text.replace("b2", "b1").replace("b3", "b1").replace("b4", "b1")
    for form in (text, in_place):
        (fused,) = here.problems(here.write("net", form))
        assert descriptors([fused]) == ["--attr-post-ops=relu mb1ic3oc4_ih8oh8kh1ph0"]
        assert fused["fused"] == ["l2", "l3", "l4"]
    assert here.problems("net", "--no-fuse")[0]["fused"] == []
    assert here.problems("net", "--phase", "train")[0]["fused"] == []
    shortcut = text + '\nlayer { type: "Eltwise" bottom: "b3" bottom: "b4" top: "sum" }'
    assert here.problems(here.write("net", shortcut))[0]["fused"] == ["l2", "l3"]
    leaky = caffe([1, 3, 8, 8], convolution(4), ("ReLU", "relu_param { negative_slope: 0.1 }"))
    assert here.problems(here.write("net", leaky))[0]["fused"] == []
