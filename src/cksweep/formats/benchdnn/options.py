"""benchdnn's options: their values, and their state as a stream sets them."""

import itertools
import math
import re
from collections.abc import Callable
from typing import Any

from cksweep.errors import BadInput, unknown
from cksweep.formats.benchdnn import descriptors
from cksweep.formats.benchdnn.settings import (
    CHANNELS_LAST,
    DIRECTIONS,
    LEADING,
    TAGS,
    Combination,
    PostOps,
    Scale,
    Settings,
)
from cksweep.formats.entries import MAX_AXES, Entry, Shape, whole
from cksweep.problems.network import DRIVERS, Reading

OTHER_DRIVERS = (
    "binary bnorm brgemm concat deconv eltwise gnorm graph lnorm lrn pool prelu reduction reorder resampling "
    "rnn shuffle sum zeropad"
).split()
# These choose an implementation, a precision that it may drop to, or how benchdnn itself runs.
IGNORED = re.compile(
    r"attr-.*|allow-.*|runtime-.*|ctx-.*|(global-)?(skip-)?impl|inplace|mode(-modifier)?"
    r"|engine|perf-template|verbose|canonical|cold-cache|cpu-isa-hints|fast-ref(-gpu)?|mem-check|memory-kind"
    r"|check-ref-impl|(fix-times|max-ms|repeats)-per-prb|num-streams|start|stream-kind|summary|execution-mode"
)
_TYPE = re.compile(r"(?:bf|[fsu])[0-9]+(?:_e[0-9]m[0-9])?")


def _number(text: str) -> float:
    try:
        value = float(text.removesuffix("*"))  # * marked a value given at run time
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadInput(f"{text!r:.40} is not a number")
    return value


def _direction(text: str) -> str:
    if text.upper() not in DIRECTIONS:
        raise unknown("direction", text.upper()[:40], DIRECTIONS)
    return text.upper()


def _types(text: str) -> tuple[str, ...]:
    """Reads the types of the source, weights and destination from f32, u8:s8:s32 or u8s8s32."""
    parts = text.split(":")
    if len(parts) == 3:
        return tuple(parts)
    if len(parts) != 1:
        raise BadInput("write one type, or SRC:WEI:DST")
    joined = re.sub("_(wino|full|no_limits)$", "", text)
    found = _TYPE.findall(joined)
    if len(found) > 2 and "".join(found) == joined:
        return tuple(found[:3])
    return (joined,) * 3


def _output_scale(text: str) -> Scale:
    mode, _, factor = text.partition(":")
    if mode in ("none", "common", "per_oc"):
        return Scale(mode, _number(factor) if factor and mode != "none" else 1.0)
    if mode.startswith("per_"):
        return Scale(unsupported=f"no program has the output scale {mode:.40}")
    raise unknown("scale", mode[:40], ("none", "common", "per_oc"))


def _scales(text: str) -> Scale:
    mode = "common"
    factor = 1.0
    for part in text.split("+"):
        argument, policy, value, *_ = [*part.split(":"), "", ""]
        if (argument, policy) == ("wei", "per_oc") and not _TYPE.fullmatch(value):
            mode = "per_oc"
        elif policy not in ("common", "host_scalar", "0") or _TYPE.fullmatch(value):
            return Scale(unsupported=f"no program has the scale {part:.60}")
        else:
            number = _number(value or "1")
            if not number:
                raise BadInput("a scale cannot be 0")
            factor = factor / number if argument == "dst" else factor * number
    return Scale(mode, factor, note="the scales are applied as one, after the bias and before any post-op")


def _post_ops(text: str) -> PostOps:
    added = 0.0
    relu = relu_first = False
    for step in filter(None, re.split("[+;]", text.strip("'"))):
        name, *numbers = step.removeprefix("eltwise_").split(":")
        if name == "sum" and not added and numbers[1:] in ([], ["0"]):
            added = _number(numbers[0]) if numbers else 1.0
            relu_first = relu
        elif name == "relu" and not relu and [*map(_number, numbers)] == [0, 0, 1][: len(numbers)]:
            relu = True
        else:
            return PostOps(unsupported=f"post-ops {text:.80}: only one sum and one plain ReLU can run")
    return PostOps(added, relu, relu_first and bool(added))


def _strides(text: str) -> list[Shape]:
    """Reads the strides of the source, the weights and the destination. Those left out are empty."""
    parts = text.split(":")
    if len(parts) > 3:
        raise BadInput("write SRC:WEI:DST, as in 1x12:1x7:")
    return [tuple(whole(size, "a stride") for size in part.split("x")) if part else () for part in parts]


def _attributes(text: str) -> dict[str, str]:
    """Splits --attr, the single option of 2018, into the separate ones that replaced it."""
    found = dict.fromkeys(("irmode", "oscale", "post_ops", "zero_points"), "")
    for part in re.findall(r"(?:'[^']*'|[^;])+", text):
        key, _, value = part.partition("=")
        if key not in (*found, "scales"):
            raise unknown("attribute", key[:40], found)
        if value.count("'") % 2:
            raise BadInput(f"{key} has no closing '")
        found[key] = value
    return {f"attr-{key.replace('_', '-')}": value for key, value in found.items()}


# The options that change a problem: which setting each gives, and how one of its values is read.
OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "dir": ("dir", _direction),
    "dt": ("types", _types),
    "cfg": ("types", _types),
    "mb": ("mb", lambda text: whole(text, "mb")),
    "axis": ("axis", lambda text: whole(text, "axis", -MAX_AXES)),
    "attr-oscale": ("scale", _output_scale),
    "attr-scales": ("scale", _scales),
    "attr-post-ops": ("post_ops", _post_ops),
    "merge": ("post_ops", lambda text: _post_ops("" if text == "none" else text)),
    "tag": ("stag", str),
    "bia-mask": ("bia-mask", lambda text: whole(text, "bia_mask")),
    "strides": ("strides", _strides),
    **{name: (name, str) for name in LEADING},
    **{name: (name, str) for name in ("sdt", "ddt", "bia-dt", "alg", "stag", "wtag", "dtag", "attr-irmode")},
    **{name: (name, str) for name in ("attr-zero-points", "attr-dropout", "encoding", "grouped")},
}
_EVERY = ("types", "scale", "post_ops", "attr-zero-points", "attr-dropout", "strides")
_LAYERS = (*_EVERY, "dir", "mb", "bia-dt", "attr-irmode")
SETTINGS = {
    "conv": _LAYERS,
    "ip": _LAYERS,
    "matmul": (*_EVERY, *TAGS, *LEADING, "bia-dt", "bia-mask", "encoding", "grouped"),
    "softmax": (*_EVERY, "dir", "mb", "axis", "alg", "sdt", "ddt"),
}


def is_option(word: str) -> bool:
    """Says whether a word of the command line is one of benchdnn's options."""
    if not word.startswith("--"):
        return False
    name, _, value = _parts(word)
    if name == "batch":  # with a number it is cksweep's own option
        return bool(value) and not re.fullmatch(r"[-+0-9.]+", value)
    known = (*OPTIONS, *DRIVERS, *OTHER_DRIVERS, "attr", "match", "reset")
    return name in known or bool(IGNORED.fullmatch(name))


def _parts(token: str) -> tuple[str, str, str]:
    name, equals, value = token.removeprefix("--").partition("=")
    return name.lower().replace("_", "-"), equals, value.strip('"')


class State:
    """The options in force. It never changes, so that every line of a long file can share a few."""

    def __init__(self, reading: Reading) -> None:
        self.driver: str | None = reading.driver
        self._reading = reading
        self._match = re.compile("")
        self._choices: dict[str, list[Combination]] = {}
        self._next: dict[str, State] = {}
        self._combinations: dict[str, list[Settings]] = {}
        self._blank: dict[str | None, State] = {self.driver: self}  # what --reset leads to

    def after(self, token: str) -> "State":
        """Returns the state that this option leads to."""
        if token not in self._next:
            self._next[token] = self._changed(token)
        return self._next[token]

    def _changed(self, token: str) -> "State":
        name, equals, value = _parts(token)
        if name in OTHER_DRIVERS:
            raise BadInput(f"only these of benchdnn's drivers are read: {', '.join(DRIVERS)}")
        state = State(self._reading)
        state.driver = self._reading.driver or (name if name in DRIVERS else self.driver)
        state._blank = self._blank
        if name == "reset" or name in DRIVERS:
            return self._blank.setdefault(state.driver, state)
        known = (*OPTIONS, "attr", "match", "batch")
        if name not in known:
            if IGNORED.fullmatch(name) or re.fullmatch(r"-v[0-9]*", token):
                return self
            raise unknown("option", f"--{name:.40}", [f"--{option}" for option in known])
        if not equals:
            raise BadInput(f"`=` is missing; write --{name}=VALUE")
        state._choices = dict(self._choices)
        state._match = self._match
        if name == "match":
            try:
                state._match = re.compile(value)
            except (re.error, OverflowError, RecursionError) as error:
                raise BadInput(f"not a regular expression: {error}") from None
            return state
        stated = _attributes(value.lower()) if name == "attr" else {name: value.lower()}
        for option, text in stated.items():
            setting, parse = OPTIONS[option]
            state._choices[setting] = [
                Combination(parse(each), f"--{option}={each} ") if each else Combination(None, "")
                for each in text.split(",")
            ]
        return state

    def _lists(self, driver: str) -> dict[str, list[Combination]]:
        return {name: self._choices[name] for name in SETTINGS[driver] if name in self._choices}

    def count(self, driver: str) -> int:
        """Counts the driver's `combinations` without making them."""
        return math.prod(map(len, self._lists(driver).values())) if self._choices else 1

    def combinations(self, driver: str) -> list["Settings"]:
        """Returns the settings for each way to take one value of every option that the driver reads."""
        if driver not in self._combinations:
            lists = self._lists(driver)
            by_tensor = {
                name: {str(choice.value) for choice in self._choices.get(name, ()) if choice.value}
                for name in TAGS
            }
            activations = (by_tensor["stag"] | by_tensor["dtag"]) - {"any"}
            nhwc = driver == "conv" and bool(activations) and activations <= CHANNELS_LAST
            tags = by_tensor["wtag"] if nhwc else by_tensor["wtag"] | activations
            self._combinations[driver] = [
                Settings(driver, dict(zip(lists, chosen, strict=True)), tags, self._reading.batch, nhwc)
                for chosen in itertools.product(*lists.values())
            ]
        return self._combinations[driver]

    def keeps(self, entry: Entry, token: str) -> bool:
        """Says whether --match accepts the descriptor, either as it was written or as it is printed."""
        search = self._match.search
        return bool(search(token) or search(f'{descriptors.sizes_text(entry)}n"{entry.name}"'))
