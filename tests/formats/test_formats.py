"""Caffe, benchdnn and Boda files. Every count and FLOP figure here was worked out from the sizes."""

import random
from contextlib import suppress

import pytest

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.files import DATA_ROOT
from cksweep.formats import entries, text
from cksweep.formats.benchdnn.descriptors import descriptor
from cksweep.formats.entries import Listing
from cksweep.networks.reading import read_descriptors, read_file
from cksweep.networks.summary import summary
from cksweep.problems.network import Reading
from cksweep.problems.variables import Variables

LAYERS = """
layer { name: "wide" type: "Convolution" bottom: "data" top: "wide"
        convolution_param { num_output: 8 kernel_size: 3 pad: 2 dilation: 2 group: 2
                            weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "wide" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "both" type: "Concat" bottom: "pool" bottom: "pool" top: "both" }
layer { name: "fc" type: "InnerProduct" bottom: "both" top: "fc" inner_product_param { num_output: 10 } }
layer { name: "out" type: "Softmax" bottom: "fc" top: "out" }
"""
# Pooling rounds up, from 10 x 10 to 5 x 5.
LAYER_FLOPS = [2 * 2 * 8 * 2 * 100 * 9, 2 * 2 * 16 * 25 * 10, 0]
CAFFE = 'input: "data"\ninput_shape { dim: 2 dim: 4 dim: 10 dim: 10 }' + LAYERS
BENCHDNN = """--dir=FWD_B,BWD_D
g2mb1ic4ih9oc6kh3sh2ph1n"first*3"
--reset --mb=5
ic7ih2oc3
--reset
2x3x4:1x4x5_n"product"
2x19x17
"""
OLD_CONV = (
    "(type=Convolution,str_vals=(out_chans=4),dims_vals=(in=(img=2,chan=3,y=9,x=9),stride=(y=2,x=2),"
    "filts=(out_chan=4,in_chan=3,y=3,x=3),in_pad=(y=1,x=1),out=(img=2,chan=4,y=5,x=5)))"
)
NEW_SGEMM = (
    "(str_vals=(type=sgemm),nda_vals=(a=(dims=(K=8,M=4),tn=half),b=(dims=(K=8,N=6),tn=half),"
    "c=(dims=(M=4,N=6),tn=half)))"
)
FORKS = """layer { type: "AnnotatedData" top: "a" transform_param { resize_param { height: 8 width: 8 } } }
layer { type: "Convolution" bottom: "a" top: "b" convolution_param { num_output: 4 kernel_size: 3 hole: 2 } }
layer { type: "BatchNorm" bottom: "b" top: "b" }
layer { type: "Scale" bottom: "b" top: "b" scale_param { bias_term: true } }
layer { type: "ReLU" bottom: "b" top: "b" relu_param { negative_slope: 0 } }
layer { type: "Upsample" bottom: "b" top: "c" upsample_param { scale: 2 } }
layer { type: "Reorg" bottom: "c" top: "d" reorg_param { stride: 2 } }
layer { type: "Interp" bottom: "d" top: "e" interp_param { shrink_factor: 3 } }
layer { type: "Deconvolution" bottom: "e" top: "f" convolution_param { num_output: 2 kernel_size: 2 } }
layer { type: "LSTM" bottom: "f" top: "g" recurrent_param { num_output: 5 } }
"""
STRIDED = "--strides=4x1:1x4: --bia_mask=2 --bia-dt=f32 --stag=ab 3x4:4x5\n--reset --stag=axb ic3ih4oc2kh1\n"
SAMPLES = {
    "forks": (FORKS, [2 * 4 * 3 * 16 * 9, 2 * 16 * 2 * 4 * 4, 2 * 2 * 9 * 20, 2 * 2 * 5 * 20]),
    "strided": (STRIDED, [2 * 3 * 4 * 5, 2 * 2 * 3 * 2 * 16]),
    "caffe": (CAFFE, LAYER_FLOPS),
    "benchdnn": (BENCHDNN, [2 * 6 * 2 * 25 * 9] * 2 + [2 * 5 * 28 * 3, 2 * 2 * 3 * 4 * 5, 0]),
    "boda": (f"{OLD_CONV}\n{NEW_SGEMM}\n", [2 * 2 * 4 * 3 * 25 * 9, 2 * 4 * 6 * 8]),
    "wisdom": (f"op_wisdom_t\n{NEW_SGEMM}\nkg\nc\n00FF\n/op_wisdom_t\n", [2 * 4 * 6 * 8]),
}


def flops(listed):
    return [each["flops"] for each in listed]


def has(entry, **inputs):
    return entry["inputs"].items() >= inputs.items()


def placeless(listed):
    return [each | {"place": ""} for each in listed]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_is_told_by_its_content_however_it_was_saved(here, kind):
    clean, expected = SAMPLES[kind]
    listed = here.problems(here.write("any.name", clean))
    assert flops(listed) == expected and not any(each["unsupported"] for each in listed)
    saved = "\ufeff# a title\r\n\r\n" + clean.replace(" ", "\t").replace("\n", "  # note\r\n\r\n")
    assert placeless(here.problems(here.write("other", saved))) == placeless(listed)
    assert "UTF-16" in here.refusal("problems", here.write("wide", clean.encode("utf-16")))


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ('input: "data" input_dim: 2 input_dim: 4 input_dim: 10 input_dim: 10', ()),
        ('layer { type: "Input" top: "data" input_param { shape { dim: [2, 4, 10, 10] } } }', ()),
        (
            'layer { type: "MemoryData" top: "data" top: "label"\n'
            "memory_data_param { batch_size: 2 channels: 4 height: 10 width: 10 } }",
            (),
        ),
        ('layer { type: "Data" top: "data" data_param { batch_size: 2 } }', ("--input-shape", "4x10x10")),
        ("", ("--input-shape", "data=7,4,10,10", "--batch", 2)),
    ],
)
def test_every_way_of_stating_a_caffe_input(here, head, options):
    assert flops(here.problems(here.write("net", head + LAYERS), *options)) == LAYER_FLOPS


def test_caffe_v1_layers_and_phases(here):
    data = (
        'layers {{ type: DATA top: "data" top: "label" include: {{ phase: {} }}\n'
        "data_param {{ batch_size: {} }} transform_param {{ crop_size: 4 }} }}\n"
    )
    rest = (
        'layers { type: INNER_PRODUCT bottom: "data" top: "fc" inner_product_param { num_output: 5 } }\n'
        'layers { type: SOFTMAX_LOSS bottom: "fc" bottom: "label" top: "loss" exclude { phase: TEST } }\n'
    )
    net = here.write("net", data.format("TRAIN", 8) + data.format("TEST", 3) + rest)
    assert flops(here.problems(net)) == [2 * 3 * 48 * 5]
    assert flops(here.problems(net, "--phase", "TRAIN")) == [2 * 8 * 48 * 5, 0]


def test_the_lenet_example(here):
    listed = here.problems(DATA_ROOT / "examples" / "lenet.prototxt")
    assert flops(listed) == [2 * n for n in (6 * 784 * 25, 16 * 100 * 150, 400 * 120, 120 * 84, 840, 0)]


@pytest.mark.parametrize(
    ("words", "program", "inputs"),
    [
        ("ic4ih56oc4oh28kh1sh2", "conv", {"batch": 2, "pad_h": 0, "stride_w": 2, "bias": True}),
        ("ic1ih8iw8oc1kh3kw3sh2dh1", "conv", {"stride_w": 1, "dilation_h": 2, "dilation_w": 1}),
        ("ic1ih8oc1oh8kh2ph0", "conv", {"pad_h": 0, "pad_bottom": 1}),
        ("--dir=bwd_w ic1iw8oc1kw3", "conv", {"height": 1, "direction": "backward_weights", "bias": False}),
        ("mb64oc9ic5ih7", "ip", {"batch": 64, "channels": 245, "out_channels": 9}),
        (
            "--cfg=u8s8u8s32 --attr=oscale=per_oc:2.25;post_ops='sum:0.5;relu' ic8oc4",
            "ip",
            {"out_type": "uint8", "scale_mode": "per_oc", "scale": 2.25, "sum": 0.5, "relu": True},
        ),
        ("--attr-scales=src:common:0.5+dst:common:4 ic8oc4", "ip", {"scale": 0.125}),
        ("--wtag=ba 3x4:4x5", "sgemm", {"m": 3, "k": 4, "n": 5, "trans_b": True}),
        ("mb2m10n20k30", "sgemm", {"batch": 2, "m": 10, "n": 20, "k": 30}),
        ("2x19x17x13", "softmax", {"batch": 2, "height": 19, "width": 221, "axis": 1}),
        ("--axis=2 --alg=LOGSOFTMAX 2x3x4", "softmax", {"height": 6, "width": 4, "log": True}),
    ],
)
def test_descriptors_on_the_command_line(here, words, program, inputs):
    (entry,) = here.problems(*words.split())
    assert entry["program"] == program and has(entry, **inputs) and not entry["unsupported"]


def test_options_flow_into_an_include_and_back_out(here):
    here.write("inputs/shapes", "ic3oc4 --dt=f16,\\\n  f32\n")
    listed = here.problems(here.write("inputs/all", "--mb=7 --batch=shapes ic5oc6 --match=ic9 ic8oc1"))
    assert [(each["inputs"]["batch"], each["dtype"]) for each in listed] == [
        (7, "float32"),
        (7, "float16"),
        (7, "float32"),
    ]


def test_boda_stores_a_transposed_and_always_has_a_relu(here):
    conv, sgemm = here.problems(here.write("ops", SAMPLES["boda"][0]))
    assert has(conv, relu=True, bias=True, stride_w=2) and has(sgemm, trans_a=True, trans_b=False, m=4, k=8)
    assert sgemm["dtype"] == "float16"


def test_what_cannot_run_is_listed_with_its_reason_and_flops(here):
    cube, brain = here.problems("mb1ic2id4oc3kd2", "--dt=bf16", "ic3oc4")
    assert "3D" in cube["unsupported"] and cube["flops"] == 2 * 2 * 3 * 27 * 8
    assert "bf16" in brain["unsupported"] and brain["flops"] == 2 * 2 * 3 * 4


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("ic3oc4\nic3oc4qq5", 2, "unknown key 'qq'"),
        ("ic3oc4\n\n--dri=FWD_B", 3, "--dir"),
        ("g2ic3oc4ih5kh1", 1, "2 groups do not divide"),
        ("3x4:5x6", 1, "K is 4 and 5"),
        ("--batch=nowhere", 1, "no such file"),
        (CAFFE.replace("num_output: 10", "num_output: ten"), 8, "whole number"),
        (CAFFE.rstrip("}\n"), 9, "no closing"),
        (CAFFE.replace('bottom: "fc"', 'bottom: "fx"'), 9, "'fx'"),
        (CAFFE.replace("stride: 2", "strides: 2"), 6, "did you mean stride?"),
        (LAYERS, 2, "--input-shape"),
        (f"{NEW_SGEMM}\n{OLD_CONV.replace('y=5', 'y=6')}", 2, "out.y is 6"),
        (NEW_SGEMM.replace("str_vals=", "str_vals"), 1, "`=` is missing"),
        (f"op_wisdom_t\n{NEW_SGEMM}\n", 1, "cut short"),
        ("Dear reader,", 1, "--format"),
        ("a {" * 100, 1, "limit of 32"),
        ("(a=" * 100, 1, "limit of 32"),
        ("--batch=bad", 1, "cycle"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_file_is_refused_with_its_line_and_cause(here, content, line, cause):
    message = here.refusal("problems", here.write("bad", content).name)
    assert f"bad, line {line}:" in message and cause in message


def test_the_limits_refuse_before_the_work(here):
    for level in range(30):  # a billion problems
        here.write(f"level{level}", f"--batch=level{level + 1} " * 2)
    here.write("level30", "ic3oc4")
    assert "limit of 2,000,000" in here.refusal("problems", "level0")
    for level in range(40):
        here.write(f"deep{level}", f"--batch=deep{level + 1}")
    assert "limit of 32" in here.refusal("problems", "deep0")
    many = ",".join(map(str, range(1, 1000)))
    lists = here.write("lists", f"--mb={many} --attr-oscale={many.replace(',', ',common:')[2:]} ic3oc4")
    assert f"limit of {entries.MAX_ENTRIES:,}" in here.refusal("problems", lists)
    with here.write("huge", "ic3oc4").open("r+b") as file:
        file.truncate(text.MAX_TEXT_BYTES + 1)
    assert "limit of 64 MiB" in here.refusal("problems", "huge")


def random_words(rng):
    n = rng.randint

    def axis(at):
        given = rng.choice(["", f"p{at}{n(0, 3)}", f"o{at}{n(1, 9)}", f"o{at}{n(3, 9)}p{at}{n(0, 2)}"])
        return f"i{at}{n(9, 30)}k{at}{n(1, 3)}s{at}{n(1, 3)}d{at}{n(0, 2)}{given}"

    groups, k = n(1, 3), n(1, 9)
    direction = f"--dir={rng.choice(['FWD_B', 'FWD_I', 'BWD_D', 'BWD_W', 'BWD_WB'])}"
    dtype = f"--dt={rng.choice(['f32', 'f16'])}"
    post = f"--attr-post-ops={rng.choice(['', 'relu', 'sum:0.5+relu', 'relu+sum:-2'])}"
    *options, sizes = rng.choice(
        [
            [
                direction,
                dtype,
                f"g{groups}ic{groups * n(1, 4)}oc{groups * 2}{axis('h')}{axis('w') * n(0, 1)}",
            ],
            [direction, dtype, f"mb{n(1, 9)}ic{k}ih{n(1, 3)}oc{n(1, 9)}"],
            ["--dt=u8:s8:s8", post, f"--attr-oscale=per_oc:{rng.random()}", f"ic{k}oc3"],
            [dtype, f"--stag={rng.choice(['abc', 'acb'])}", f"3x{n(1, 9)}x{k}:{rng.choice('13')}x{k}x5"],
            [
                f"--axis={n(0, 2)}",
                f"--alg={rng.choice(['softmax', 'logsoftmax'])}",
                f"{k}x{n(1, 9)}x{n(1, 3)}",
            ],
        ]
    )
    return ["--reset", *options, sizes + rng.choice(["", '_n"net:layer/1"', '_n"twice*2"'])]


def test_problems_print_as_descriptors_that_read_back_the_same():
    rng, catalog = random.Random(7), Catalog()
    first = read_descriptors([word for _ in range(1000) for word in random_words(rng)], Reading(), catalog)
    again = read_descriptors(" ".join(f"--reset {descriptor(e)}" for e in first).split(), Reading(), catalog)
    fields = ("program", "inputs", "dtype", "flops", "name", "repeats", "unsupported")
    assert len(first) == 1000 and sum(bool(entry.unsupported) for entry in first) < 100
    for before, after in zip(first, again, strict=True):
        assert [getattr(before, f) for f in fields] == [getattr(after, f) for f in fields], before.written


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.slow
def test_a_damaged_file_is_read_or_refused_and_never_a_traceback(here, kind):
    rng, catalog, clean, read = random.Random(kind), Catalog(), SAMPLES[kind][0], 0
    junk = [*"(){}[]=:,\"'\\#-0x*\n", "", "99999999999", "-1", "\u0663", "nan"]
    for _ in range(500):
        at = rng.randrange(len(clean))
        path = here.write("damaged", clean[:at] + rng.choice(junk) + clean[at + rng.choice([0, 1, 1, 9]) :])
        with suppress(BadInput):
            found = read_file(path, Reading(), catalog)
            read += bool([*map(descriptor, found), *summary(Listing(found), catalog, Variables({}))])
    assert 0 < read < 500
