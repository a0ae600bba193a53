"""What one value of each of benchdnn's options makes of a descriptor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cksweep.errors import BadInput
from cksweep.formats import entries
from cksweep.formats.benchdnn import descriptors
from cksweep.formats.entries import Entry, Shape, shape_text

DIRECTIONS = {
    "FWD_B": "forward",
    "FWD_D": "forward",
    "FWD_I": "forward",
    "BWD_D": "backward_data",
    "BWD_W": "backward_weights",
    "BWD_WB": "backward_weights",
    "BWD_DW": "",
}
DTYPES = {word: dtype for dtype, word in descriptors.TYPE_WORDS.items()}
TAGS = ("stag", "wtag", "dtag")
LEADING = ("ld-src", "ld-wei", "ld-dst")  # the options that gave matmul's strides before --strides
CHANNELS_LAST = frozenset(("axb", "nhwc", "nwc", "acdb", "acb"))
_PLAIN_TAGS = ("any", "undef", "abx", "nchw", "ncw", "nc", "oihw", "goihw", "oiw", "goiw", "oi")
_LETTERS = "abcdefghijkl"


class Scale(NamedTuple):
    """The scaling of a result, from --attr-oscale or --attr-scales."""

    mode: str = "none"
    factor: float = 1.0
    unsupported: str = ""
    note: str = ""


class PostOps(NamedTuple):
    """What follows the operation: adding `sum` times the old output, and a ReLU."""

    sum: float = 0.0
    relu: bool = False
    relu_first: bool = False
    unsupported: str = ""


class Combination(NamedTuple):
    """One of an option's comma-separated values, and the option as written with that value alone."""

    value: Any  # None for the default
    written: str


def _is_plain(tag: str) -> bool:
    return tag in _PLAIN_TAGS or _LETTERS.startswith(tag)


def _has_strides(shape: Shape, strides: Shape, order: Sequence[int]) -> bool:
    """Says whether these are the strides of a dense tensor whose axes lie in this order, outermost first."""
    step = 1
    for at in reversed(order):
        if shape[at] != 1 and strides[at] != step:
            return False
        step *= shape[at]
    return True


def _tag_of(shape: Shape, strides: Shape) -> str:
    """Returns the tag of a plain or a transposed matrix with these strides, or else a text for a note."""
    if len(strides) != len(shape):
        raise BadInput(f"the strides {shape_text(strides)} are not for {shape_text(shape)}")
    *outer, rows, columns = range(len(shape))
    for order in ([*outer, rows, columns], [*outer, columns, rows]):
        if _has_strides(shape, strides, order):
            return "".join(_LETTERS[at : at + 1] for at in order)
    return f"strides of {shape_text(strides)}"


class Settings:
    """One value for each of a driver's options."""

    def __init__(
        self,
        driver: str,
        chosen: Mapping[str, Combination],
        tags: set[str],
        batch: int | None,
        nhwc: bool = False,
    ) -> None:
        self.written = "".join(choice.written for choice in chosen.values())
        self._driver = driver
        values = {name: each.value for name, each in chosen.items() if each.value is not None}
        self._values = values
        self._batch = batch or values.get("mb", 0)
        self._dir = values.get("dir", "FWD_B" if driver in ("conv", "ip") else "FWD_D")
        has_bias_type = values.get("bia-dt", "undef") != "undef"
        self._bias = self._dir in ("FWD_B", "BWD_WB") or (has_bias_type and self._dir != "BWD_D")
        self._scale: Scale = values.get("scale", Scale())
        self._post_ops: PostOps = values.get("post_ops", PostOps())
        self._types = values.get("types", ("f32",) * 3)
        if driver == "softmax":
            self._types = values.get("sdt", self._types[0]), values.get("ddt", self._types[2])
        self._layouts = [] if driver == "matmul" else sorted(tag for tag in tags if not _is_plain(tag))
        self._nhwc = nhwc and DIRECTIONS[self._dir] == "forward"
        if nhwc and not self._nhwc:
            self._layouts.append("nhwc")
        if driver != "matmul" and any(values.get("strides", ())):
            self._layouts.append("those of --strides")

    def entry(self, sizes: str) -> Entry:
        """Returns the entry for a descriptor's sizes under these settings."""
        layouts = self._layouts
        if self._driver == "matmul":
            entry, layouts = self._matmul(sizes)
        elif self._driver == "softmax":
            entry = self._softmax(sizes)
        else:
            read = descriptors.read_conv if self._driver == "conv" else descriptors.read_ip
            entry = read(sizes, self._batch, self._bias)
        if self._nhwc:
            entry.inputs["layout"] = "nhwc"
        if self._values:
            self._set_types(entry)
            self._set_direction(entry)
            self._set_attributes(entry)
        if layouts:
            entry.remark(f"runs on row-major tensors, not {' or '.join(layouts):.60}")
        return entry

    def _softmax(self, sizes: str) -> Entry:
        shape = descriptors.read_dims(sizes)
        shape = (self._batch or shape[0], *shape[1:])
        algorithm = self._values.get("alg", "softmax")
        log = algorithm in ("logsoftmax", "softmax_log")
        entry = entries.softmax(shape, self._values.get("axis", 1), log)
        if algorithm not in ("softmax", "softmax_accurate", "logsoftmax", "softmax_log"):
            entry.refuse(f"softmax has no algorithm {algorithm:.40}")
        return entry

    def _matmul(self, sizes: str) -> tuple[Entry, list[str]]:
        """Returns the entry, and the layouts asked for that it does not run in."""
        a, b, *result = descriptors.read_operands(sizes)
        if "grouped" in self._values:
            return Entry("sgemm", {}, 2 * math.prod(a) * b[-1], unsupported="sgemm has no groups of rows"), []
        if len(a) != len(b):
            raise BadInput(f"{shape_text(a)} and {shape_text(b)} need as many axes as each other")
        plain = _LETTERS[: len(a)]
        tags = [self._values.get(name, plain) for name in TAGS]
        product = (*map(max, a[:-2], b[:-2]), a[-2], b[-1])
        for at, (shape, strides) in enumerate(
            zip((a, b, product), self._values.get("strides", ()), strict=False)
        ):
            if strides:
                tags[at] = _tag_of(shape, strides)
        transposed = plain[:-2] + plain[-2:][::-1]  # acb for abc
        trans_a = tags[0] == transposed
        trans_b = tags[1] == transposed
        entry = entries.matrix_product(a, b, trans_a, trans_b)
        if result and result[0] != product:
            raise BadInput(f"the product is {shape_text(product)}, not {shape_text(result[0])}")
        p = entry.inputs
        beyond_sgemm = (
            self._bias or self._post_ops.relu or self._scale.mode == "per_oc" or self._types[1] == "s8"
        )
        if beyond_sgemm and p["batch"] == 1 and not trans_a:
            entry = entries.inner_product(int(p["m"]), a[-1], b[-1], self._bias)
            entry.remark("runs as ip, whose weights are constant and stored [N, K]")
            by_column = 1 << len(a) - 1
            if self._bias and self._values.get("bia-mask", by_column) != by_column:
                entry.remark(
                    f"its bias has a value for each column, not as bia_mask={self._values['bia-mask']} says"
                )
        elif self._bias:
            entry.refuse("sgemm has no bias, and ip has no batches of weights or transposed input")
        other = [tag for tag, swapped in zip(tags, (trans_a, trans_b, False), strict=True) if not swapped]
        other += [f"{name}={self._values[name]}" for name in LEADING if name in self._values]
        return entry, sorted({tag for tag in other if not _is_plain(tag)})

    def _set_types(self, entry: Entry) -> None:
        types = self._types
        if entry.program in ("ip", "conv") and types[:2] == ("u8", "s8") and types[2] in DTYPES:
            entry.dtype = "int8"
            entry.inputs["out_type"] = "auto" if types[2] == "s32" else DTYPES[types[2]]
        elif len(set(types)) == 1 and types[0] in ("f32", "f16"):
            entry.dtype = DTYPES[types[0]]
        else:
            entry.dtype = (types[0] if len(set(types)) == 1 else ":".join(types))[:60]
            entry.refuse(f"{entry.program} has no kernels for the data type {entry.dtype}")

    def _set_direction(self, entry: Entry) -> None:
        direction = DIRECTIONS[self._dir]
        if direction == "forward":
            return
        if entry.program == "softmax":
            entry.refuse("softmax has no backward pass")
        elif not direction:
            entry.refuse("BWD_DW is two problems here; write --dir=BWD_D,BWD_W")
        else:
            entry.inputs["direction"] = direction
            if self._scale != Scale() or self._post_ops != PostOps():
                entry.refuse("a backward pass takes no scales or post-ops")

    def _set_attributes(self, entry: Entry) -> None:
        scale = self._scale
        post_ops = self._post_ops
        program = entry.program
        for name in ("attr-zero-points", "attr-dropout", "encoding"):
            if name in self._values:
                entry.refuse(f"no program has --{name}")
        if reason := scale.unsupported or post_ops.unsupported:
            entry.refuse(reason)
        if scale.mode != "none":
            if program == "ip" or (program, entry.dtype) == ("conv", "int8"):
                entry.inputs.update(scale_mode=scale.mode, scale=scale.factor)
            elif program == "sgemm" and scale.mode == "common":
                entry.inputs["alpha"] = scale.factor
            else:
                entry.refuse(f"{program} has no {scale.mode} scales")
            if scale.note:
                entry.remark(scale.note)
        if post_ops.sum:
            if program in ("ip", "sgemm"):
                entry.inputs["sum" if program == "ip" else "beta"] = post_ops.sum
            else:
                entry.refuse(f"{program} has no sum post-op")
        if post_ops.relu:
            if program in ("ip", "conv"):
                entry.inputs["relu"] = True
            else:
                entry.refuse(f"{program} has no ReLU post-op")
        if post_ops.relu_first and program == "ip":
            entry.inputs["relu_first"] = True
        if self._values.get("attr-irmode") == "down" and entry.dtype == "int8" and self._types[2] != "f32":
            entry.remark("rounds to nearest, not down")
