"""The configurations that may be tried for one task."""

import itertools
import time
from collections.abc import Mapping, Sequence

from cksweep.catalog.candidate import Candidate, Setting, Settings
from cksweep.catalog.description import MAX_INT, parse_int
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located, unknown
from cksweep.experiments.plan import Restriction, Task
from cksweep.search.space import OutOfTime, SearchSpace

QUICKLY_S = 2.0
COMPLETIONS = 10_000  # the most that are looked at for one fixed configuration
NO_CONFIGURATION = "no configuration of the chosen variants fits this problem and device"
ASK_FOR_LOSSY = "--lossy, or `lossy: true`, lets them run"


def parse_restriction(program: Program, variant: str | None, settings: Sequence[str]) -> Restriction:
    """Reads `--variant` and each `--set KEY=VALUE`, in any letter case."""
    variants = program.description.variants
    spelling = {key.lower(): key for spec in variants.values() for key in spec.parameters}
    fixed: Settings = {}
    for setting in settings:
        with located(f"--set {setting}"):
            key, equals, text = map(str.strip, setting.partition("="))
            if not equals:
                raise BadInput("write it as KEY=VALUE")
            key = spelling.get(key.lower(), key)
            value = parse_setting(program, key, text)
            if fixed.setdefault(key, value) != value:
                raise BadInput(f"{key} is already set to another value")
    if variant and variant not in variants:
        variant = {name.lower(): name for name in variants}.get(variant.lower(), variant)
    return Restriction(variant=variant, fixed=fixed)


def parse_setting(program: Program, key: str, text: str) -> Setting:
    """Reads a parameter's value: one of its words, in any letter case if that is unambiguous, or a number."""
    listed = (
        value for spec in program.description.variants.values() for value in spec.parameters.get(key, [])
    )
    words = {value for value in listed if isinstance(value, str)}
    alike = [word for word in words if word.lower() == text.lower()]
    if words and not text.lstrip("+-").isdigit():
        return alike[0] if len(alike) == 1 else text
    return parse_int(text, -MAX_INT, MAX_INT)


def allowed_variants(program: Program, restriction: Restriction) -> list[str]:
    """Returns the variants that the restriction leaves. It is bad input if there are none."""
    variants = program.description.variants
    if restriction.variant is not None and restriction.variant not in variants:
        raise unknown(f"{program.name} variant", restriction.variant, variants)
    names = [name for name in variants if restriction.variant in (None, name)]
    if restriction.plain:
        names = [name for name in names if not variants[name].arithmetic]
    if restriction.variant and not names:
        raise BadInput(f"--plain rules out the variant {restriction.variant}")
    for key, value in restriction.fixed.items():
        listed = {v for name in names for v in variants[name].parameters.get(key, [])}
        values = sorted(listed, key=lambda each: (isinstance(each, str), each))
        if not values:
            known = dict.fromkeys(other for name in names for other in variants[name].parameters)
            raise BadInput(f"--set {key}={value}: {unknown('parameter', key, known)}")
        if value not in values:
            raise BadInput(f"--set {key}={value}: {key} takes {', '.join(map(str, values))}")
        names = [name for name in names if value in variants[name].parameters.get(key, [])]
    accepted = [name for name in names if restriction.accepts_lossy(name) or not variants[name].is_lossy]
    if names and not accepted:
        raise BadInput(
            f"{program.name} is left with only lossy variants ({', '.join(names)}); {ASK_FOR_LOSSY}"
        )
    return accepted


class TaskSpace(SearchSpace):
    """The search space of one task: what its program offers, within its restriction and device."""

    def __init__(self, program: Program, task: Task) -> None:
        self._program = program
        self._p = task.problem.p
        self._device = task.visible_device
        self._restriction = task.restriction
        specs = program.description.variants
        fixed = task.restriction.fixed
        allowed = allowed_variants(program, task.restriction)
        runnable = [name for name in allowed if specs[name].runs_on(self._device)]
        suited = [name for name in runnable if specs[name].suits(self._device)]
        if task.restriction.configurations or (not suited and (task.restriction.variant or fixed)):
            suited = runnable  # asked for by name, so tried on any type of device
        values = {}
        for name in suited:
            parameters = specs[name].parameters
            values[name] = {key: [fixed[key]] if key in fixed else parameters[key] for key in parameters}
        super().__init__(values, self._is_worth_a_trial)

    def _is_worth_a_trial(self, variant: str, config: Settings) -> bool:
        try:
            return self._program.valid(self._p, variant, config, self._device)
        except BadInput:
            return True  # its trial fails, and shows the error

    def starts(self) -> list[Candidate]:
        """Returns the program's valid defaults: each variant's first, then each one's second, and so on."""
        by_variant = []
        for variant in self.values:
            defaults = self._program.defaults(self._p, variant, self._device)
            candidates = [self.nearest(variant, config) for config in defaults]
            by_variant.append([candidate for candidate in candidates if self.valid(candidate)])
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(*by_variant))
        distinct = {candidate.name: candidate for candidate in in_turns if candidate}
        return list(distinct.values())

    def completed(self, stated: Candidate) -> Candidate:
        """Gives a fixed configuration the parameters that it leaves out, from the first default that fits."""
        variant = stated.variant
        if variant not in self.values:
            return stated
        defaults = self._program.defaults(self._p, variant, self._device) or [{}]
        candidates = [self.nearest(variant, {**default, **stated.config}) for default in defaults]
        free = {
            key: [stated.config[key]] if key in stated.config else own
            for key, own in self.values[variant].items()
        }
        others = SearchSpace({variant: free}, self.allows).scan(most=COMPLETIONS)
        return next(filter(self.valid, itertools.chain(candidates, others)), candidates[0])

    @property
    def why_empty(self) -> str:
        """Says that no configuration fits, and names any variants that were left out as lossy."""
        unasked = [
            name
            for name, spec in self._program.description.variants.items()
            if spec.is_lossy and spec.suits(self._device) and not self._restriction.accepts_lossy(name)
        ]
        if not unasked or self._restriction.variant:
            return NO_CONFIGURATION
        return f"{NO_CONFIGURATION}. Lossy variants ({', '.join(unasked)}) were left out; {ASK_FOR_LOSSY}"

    def is_empty(self) -> bool:
        """Says whether it is certain that no configuration is valid.

        A space too large to pass over quickly is left to the search.
        """
        self.deadline = time.monotonic() + QUICKLY_S
        try:
            return not self.starts() and next(self.shuffled(), None) is None
        except OutOfTime:
            return False

    def nearest(self, variant: str, wish: Mapping[str, Setting]) -> Candidate:
        """Returns the candidate whose values are nearest to `wish`, which may not be a valid one.

        Of two that are as near, the smaller wins. A parameter that `wish` leaves out, or for which it has
        an unlisted word, takes its middle value.
        """
        config: Settings = {}
        for key, values in self.values[variant].items():
            wanted = wish.get(key, "")
            numbers = [value for value in values if not isinstance(value, str)]
            if wanted in values:
                config[key] = values[values.index(wanted)]
            elif numbers and not isinstance(wanted, str):
                _, config[key] = min((abs(value - wanted), value) for value in numbers)
            else:
                config[key] = values[len(values) // 2]
        return Candidate(variant=variant, config=config)
