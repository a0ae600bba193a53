"""What `cksweep problems` prints, and what it says of the files that it cannot read."""

import json
import re
import struct

import pytest

LIST = """4x8:8x2_n'small' --wtag=AB16b 8x8:8x8_n'first' 8x8:8x8_n'again*2' 5x8:8x2
--reset mb1ic1id2oc12kd2_n'cube'"""


def test_equal_problems_share_a_row_the_costliest_comes_first_and_a_note_comes_once(here):
    out = here.cksweep("problems", here.write("list", LIST)).out
    table, notes, summary = out.split("\n\n")
    assert [re.split(" {2,}", line) for line in table.splitlines()] == [
        ["problem", "count", "FLOPs", "share", "notes", "layers"],
        ["sgemm 8x8x8", "3", "3,072", "86.5%", "[1]", "first and 1 more"],
        [
            "conv mb1ic1oc12_id2od1kd2pd0_ih2oh1kh2ph0_iw2ow1kw2pw0",
            "1",
            "192",
            "5.4%",
            "cannot run [2]",
            "cube",
        ],
        ["sgemm 5x2x8", "1", "160", "4.5%", "[1]", "line 1"],
        ["sgemm 4x2x8", "1", "128", "3.6%", "small"],
    ]
    assert notes.splitlines() == [
        "[1] runs on row-major tensors, not ab16b",
        "[2] 3D convolution: conv has at most two spatial axes",
    ]
    assert "Can be tuned: 94.6% of the FLOPs." in summary


def test_the_listing_has_the_dtype_that_a_run_would(here):
    assert "sgemm 4x2x8 float16" in here.cksweep("problems", "4x8:8x2", CK_DTYPE="float16").out
    product, layer = here.problems("4x8:8x2", "ic3oc4", CK_DTYPE="int8")
    assert "int8" in product["unsupported"]
    assert (layer["dtype"], layer["unsupported"]) == ("int8", None)


def test_benchdnns_int8_and_nhwc_convolutions_run_and_read_back(here):
    words = "--dt=u8:s8:u8 --stag=axb --dtag=axb --attr-oscale=per_oc:2.5 mb1ic3oc4_ih6oh6kh1ph0"
    (entry,) = here.problems(*words.split())
    assert (entry["dtype"], entry["inputs"]["layout"], entry["note"]) == ("int8", "nhwc", "")
    assert entry["descriptor"] == words
    (backward,) = here.problems("--dir=BWD_D", "--stag=nhwc", "ic3oc4ih6kh1")
    assert (backward["unsupported"], backward["note"]) == (None, "runs on row-major tensors, not nhwc")


def safetensors(length):
    return struct.pack("<Q", length) + json.dumps({}).ljust(length).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (safetensors(16), "a safetensors file.*torch.onnx.export"),
        (safetensors(264), "a safetensors file"),  # it begins with the same byte as an ONNX model
        (b"GGUF\3\0\0\0", "cut short"),
        (b"PK\3\4\0\0", "as PyTorch and Keras save"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (b"\n\7AlexNet\0", "give the .prototxt file"),
    ],
)
def test_another_kind_of_model_is_named_with_the_way_to_convert_it(here, content, words):
    message = here.refusal("problems", here.write("model", content))
    assert re.search(words, message)
    assert "UTF-16" not in message
