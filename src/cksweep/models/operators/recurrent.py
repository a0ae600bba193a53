"""RNN, GRU and LSTM: one product for the inputs of all steps, and then a product and the gates for each step.

A step reads its number from a buffer, so that the kernels of all steps are the same few.
"""

from functools import partial

import numpy as np

from cksweep.formats import entries
from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import mapped, nearest_index, number, reshaped, sliced, transposed, view
from cksweep.models.codegen.indices import Index
from cksweep.models.codegen.kernels import Buffer, Formula
from cksweep.models.operators.elementwise import LARGER, PATTERNS, SMALLER
from cksweep.models.operators.movement import joined
from cksweep.models.operators.node import Op, operator
from cksweep.models.steps import Unsupported

MOST_STEPS = 4096  # in all directions together
ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}  # by default
FUNCTIONS = ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")  # those that have no parameters
W, R, BIAS, LENGTHS, FIRST_STATE, PEEPHOLES = 1, 2, 3, 4, 5, 7  # the positions of the operands

State = list[Formula]  # h, and an LSTM's c; each is [batch, hidden]
_sum, _product = partial(mapped, "{0} + {1}"), partial(mapped, "{0} * {1}")


def _part(x: Formula, axis: int, taken: range) -> Formula:
    """Slices a tensor. That of a constant is a constant."""
    if load := x.load:
        shape = (*x.shape[:axis], len(taken), *x.shape[axis + 1 :])
        return formulas.lazy(shape, x.dtype, lambda: load().take(taken, axis))
    return sliced(x, axis, taken)


def _item(x: Formula, at: int) -> Formula:
    return reshaped(_part(x, 0, range(at, at + 1)), x.shape[1:])


class _Direction:
    """One direction of a layer, with its own weights."""

    def __init__(self, op: Op, at: int) -> None:
        self._op, self._hidden = op, op.shape(R)[2]
        self._w, self._r = _item(op.tensor(W), at), _item(op.tensor(R), at)
        self._biases: list[Formula | None] = [None, None]  # of the inputs' product, and of the state's
        if op.has(BIAS):
            both = reshaped(_item(op.tensor(BIAS), at), (2, self._w.shape[0]))
            self._biases = [_item(both, 0), _item(both, 1)]
        self._counted: set[Buffer] = set()  # the weights that an entry has counted
        self._peepholes = _item(op.tensor(PEEPHOLES), at) if op.has(PEEPHOLES) else None
        given = [name.decode(errors="replace").title() for name in op.attributes.get("activations", ())]
        count = len(ACTIVATIONS[op.operator])
        self._functions = given[at * count :][:count] or ACTIVATIONS[op.operator]
        for name in set(self._functions) - set(FUNCTIONS):
            raise Unsupported(f"cksweep does not implement the activation {name:.40} in a recurrent layer")
        if op.operator == "GRU":  # its last gate's product may have to wait for the first two gates
            self._pieces = [
                (_part(self._r, 0, rows), self._biases[1] and _part(self._biases[1], 0, rows))
                for rows in (range(2 * self._hidden), range(2 * self._hidden, 3 * self._hidden))
            ]

    def of_inputs(self, x: Formula) -> Formula:
        """Returns what [steps, batch, channels] add to the gates."""
        gates = self._times(reshaped(x, (x.size // x.shape[2], x.shape[2])), self._w, self._biases[0], W)
        return reshaped(gates, (*x.shape[:2], self._w.shape[0]))

    def step(self, inputs: Formula, state: State) -> State:
        if self._op.operator == "GRU":
            return self._gru(inputs, state[0])
        gates = _sum(inputs, self._times(state[0], self._r, self._biases[1], R))
        return self._lstm(gates, state[1]) if self._op.operator == "LSTM" else [self._activated(0, gates)]

    def _gru(self, inputs: Formula, h: Formula) -> State:
        is_one_product = self._op.number("linear_before_reset")
        recurred = self._times(h, *((self._r, self._biases[1]) if is_one_product else self._pieces[0]), R)
        update, reset = (
            self._activated(0, _sum(self._gate(inputs, at), self._gate(recurred, at))) for at in (0, 1)
        )
        if is_one_product:
            kept = _product(reset, self._gate(recurred, 2))
        else:
            kept = self._times(_product(reset, h), *self._pieces[1], R)
        candidate = self._activated(1, _sum(self._gate(inputs, 2), kept))
        return [mapped("(1 - {0}) * {1} + {0} * {2}", update, candidate, h)]

    def _lstm(self, gates: Formula, c: Formula) -> State:
        def opening(at: int, cell: Formula) -> Formula:
            gate = self._gate(gates, at)
            if self._peepholes:
                gate = _sum(gate, _product(self._gate(self._peepholes, at), cell))
            return self._activated(0, gate)

        entering = opening(0, c)
        staying = mapped("1 - {0}", entering) if self._op.number("input_forget") else opening(2, c)
        c = mapped("{0} * {1} + {2} * {3}", staying, c, entering, self._activated(1, self._gate(gates, 3)))
        return [_product(opening(1, c), mapped(PATTERNS[self._functions[2]], c)), c]

    def _gate(self, gates: Formula, at: int) -> Formula:
        return sliced(gates, len(gates.shape) - 1, range(at * self._hidden, (at + 1) * self._hidden))

    def _activated(self, which: int, x: Formula) -> Formula:
        if clip := self._op.attributes.get("clip"):
            x = mapped(SMALLER, mapped(LARGER, x, number(-clip)), number(clip))
        return mapped(PATTERNS[self._functions[which]], x)

    def _times(self, x: Formula, w: Formula, bias: Formula | None, weights_at: int) -> Formula:
        builder = self._op.builder
        entry = entries.inner_product(x.shape[0], x.shape[1], w.shape[0], bool(bias))
        is_first_use = builder.buffer(w) not in self._counted
        self._counted.add(builder.buffer(w))
        entry.weights = w.size if is_first_use and self._op.is_constant(weights_at) else 0
        operands = {name: builder.buffer(each) for name, each in (("x", x), ("w", w), ("bias", bias)) if each}
        return builder.run(entry, operands, (x.shape[0], w.shape[0]), x.dtype)


def _step_number(step: int) -> Formula:
    return formulas.stored(Buffer((1,), "int32", lambda: np.array([step], np.int32)), "int32")


def _at_step(x: Formula, step: Formula) -> Formula:
    return view(
        x, x.shape[1:], lambda body, at: (nearest_index(body, body.read(step, [Index()]), x.shape[0]), *at)
    )


def _unrolled(op: Op, x: Formula, at: int, order: range, state: State) -> list[Formula]:
    """Runs one direction. Returns its h at every step, and then its last state."""
    direction, store = _Direction(op, at), op.builder.materialise
    inputs = direction.of_inputs(x)
    lengths = reshaped(op.tensor(LENGTHS), (x.shape[1], 1)) if op.has(LENGTHS) else None
    outputs: dict[int, Formula] = {}
    for step in order:
        numbered = _step_number(step)
        new = direction.step(_at_step(inputs, numbered), state)
        if lengths:  # past its end, an item keeps its state and gives zeros
            new = [
                mapped("{2} < {3} ? {0} : {1}", *pair, numbered, lengths)
                for pair in zip(new, state, strict=True)
            ]
        state = [*map(store, new)]
        outputs[step] = reshaped(state[0], (1, *state[0].shape))
    y = joined(op.builder, [outputs[step] for step in sorted(outputs)], 0)
    if lengths:
        y = mapped("{1} < {2} ? {0} : 0", y, formulas.positions(y.shape, 0), lengths)
        state = [mapped("{1} > 0 ? {0} : 0", each, lengths) for each in state]
    return [y, *state]


@operator(
    "GRU LSTM RNN",
    "activations clip direction hidden_size input_forget layout linear_before_reset",
    kind="program",
)
def _recurrent(op: Op) -> list[Formula]:
    is_batch_first = op.number("layout", 0)

    def swapped(x: Formula) -> Formula:
        return transposed(x, (1, 0, 2)) if is_batch_first else x

    x, (directions, _, hidden) = swapped(op.x), op.shape(R)
    steps, batch, _ = x.shape
    if not 0 < steps * directions <= MOST_STEPS:
        raise Unsupported(f"it has {steps * directions:,} steps, and the limits are 1 and {MOST_STEPS:,}")
    zeros = formulas.constant(np.zeros((directions, batch, hidden), x.dtype))
    positions = range(FIRST_STATE, FIRST_STATE + (2 if op.operator == "LSTM" else 1))
    firsts = [swapped(op.tensor(at)) if op.has(at) else zeros for at in positions]
    results = []
    for at in range(directions):
        order = range(steps)[::-1] if at or op.word("direction") == "reverse" else range(steps)
        results.append(_unrolled(op, x, at, order, [_item(each, at) for each in firsts]))
    y, *lasts = (
        formulas.concatenated([reshaped(each, (1, *each.shape)) for each in parts], 0)
        for parts in zip(*results, strict=True)
    )
    return [transposed(y, (2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3)), *map(swapped, lasts)]
