"""The design of a study: its factors crossed, its fixed configurations, its objective and its repetitions."""

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, get_args

from cksweep.catalog.candidate import Candidate, Setting, Settings
from cksweep.catalog.description import parse_int
from cksweep.catalog.program import Program
from cksweep.catalog.sources import INCLUDE_OPTION
from cksweep.devices.device import Device
from cksweep.errors import BadInput, located, unknown
from cksweep.experiments.experiment import Budget, Caches, Experiment
from cksweep.experiments.plan import PORTABLE, Refusal, Restriction, Task, Treatment, make_task, result_key
from cksweep.experiments.task_space import allowed_variants, parse_restriction
from cksweep.experiments.work import Work, problems_on
from cksweep.problems.network import REFUSAL, cold_problems
from cksweep.problems.problem import MAX_SEED, Problem
from cksweep.search.strategies import strategy_digest, strategy_named
from cksweep.support.documents import plain_key

MAX_TUNINGS = 20_000
GENERAL_FACTORS = ("options", "variant", "seed", "caches", "strategy")  # any other is a parameter


class Condition(NamedTuple):
    """One problem under one combination of the factors' levels."""

    problem: Problem
    restriction: Restriction
    caches: Caches | None  # None, unless it is a factor
    treatment: Treatment
    obstacle: str = ""  # why the program cannot run so


def plan_task(
    program: Program,
    problem: Problem,
    device: Device,
    budget: Budget,
    only: Restriction,
    caches: Caches,
    treatment: Treatment | None = None,
    obstacle: str = "",
) -> Task:
    """Makes the task for one problem and device. With an `obstacle` it is refused, and still gets its row.

    So is a file's problem that cannot run, whose sizes the program may not even take.
    """
    treatment = treatment or Treatment()
    reason = str(problem.inputs.get(REFUSAL, obstacle))
    if not reason:
        return make_task(program, problem, device, budget, only, caches, treatment)
    return Task(
        problem=problem,
        device=device,
        budget=budget,
        caches=caches,
        key=result_key(program, problem, device, caches, treatment),
        refusal=Refusal(status="unsupported", reason=reason),
        treatment=treatment,
    )


class Design:
    """Reads an experiment's study against its programs. Making one refuses whatever is wrong with it."""

    def __init__(
        self, experiment: Experiment, work: Work, programs: Mapping[str, Program], only: Restriction
    ) -> None:
        self._experiment, self._work, self._programs = experiment, work, programs
        with located("factors"):
            self.factors = _factors(experiment, list(programs.values()), only)
        is_compared = experiment.repetitions > 1 or bool(self.factors.keys() & {"strategy", "seed"})
        warm_start = not is_compared if experiment.warm_start is None else experiment.warm_start
        self.restriction = only.model_copy(update={"warm_start": warm_start})
        self._shared = _configurations(experiment.configurations, list(programs.values()))
        objectives = ["time", "energy", *(name for p in programs.values() for name in p.description.metrics)]
        if experiment.objective not in objectives:
            with located("objective"):
                raise unknown("objective", experiment.objective, dict.fromkeys(objectives))

    @property
    def combinations(self) -> int:
        return math.prod(map(len, self.factors.values()))

    def require_within_limit(self, devices: int) -> None:
        """Refuses a study of too many tunings on this many devices."""
        each = self.combinations * self._experiment.repetitions
        total = each * len(self._work.problems) * devices
        if each > 1 and total > MAX_TUNINGS:
            raise BadInput(
                f"the study has {total:,} tunings or more, and the limit is {MAX_TUNINGS:,}; "
                "use fewer levels, repetitions or problems"
            )

    def tasks(self, device: Device, repetition: int) -> list[Task]:
        """Makes a task for each condition, in the layout and with the caches that it has on this device."""
        experiment = self._experiment
        conditions = self.conditions
        if any(problem.in_layouts for problem in self._work.problems):
            conditions = [*self._conditions(problems_on(device, self._work.problems))]
        networks = [] if "caches" in experiment.model_fields_set else self._work.networks
        cold = cold_problems(networks, (each.problem for each in conditions), device) if networks else set()
        tasks = []
        for condition in conditions:
            problem = condition.problem
            caches = condition.caches or ("cold" if cold and problem.key in cold else experiment.caches)
            treatment = condition.treatment.model_copy(update={"repetition": repetition})
            asked = experiment.budget, condition.restriction, caches, treatment, condition.obstacle
            tasks.append(plan_task(self._programs[problem.program], problem, device, *asked))
        return tasks

    @cached_property
    def conditions(self) -> list[Condition]:
        """Lists each problem under each combination of levels."""
        return [*self._conditions(self._work.problems)]

    def _conditions(self, problems: Sequence[Problem]) -> Iterator[Condition]:
        for problem in problems:
            program = self._programs[problem.program]
            configurations = self._shared.get(program.name, [])
            if problem.configurations:
                with located(f"{problem.program} {problem.label}"):
                    configurations = _configurations(problem.configurations, [program])[program.name]
            for levels in itertools.product(*self.factors.values()):
                yield self._condition(
                    program, problem, dict(zip(self.factors, levels, strict=True)), configurations
                )

    def _condition(
        self, program: Program, problem: Problem, levels: Settings, configurations: Sequence[Candidate]
    ) -> Condition:
        only = self.restriction
        objective = self._experiment.objective
        strategy = str(levels.get("strategy", only.strategy))
        update: dict[str, Any] = {"strategy": strategy, "strategy_digest": strategy_digest(strategy)}
        update["lossy"] = only.lossy or problem.allows_lossy
        update["variant"] = levels.get("variant", only.variant)
        update["fixed"] = only.fixed | {key: levels[key] for key in levels if key not in GENERAL_FACTORS}
        only = only.model_copy(update=update)
        obstacle = ""
        try:
            variants = allowed_variants(program, only.model_copy(update={"configurations": configurations}))
        except BadInput as error:
            obstacle = str(error)
        else:
            only = only.model_copy(update={"configurations": _within(configurations, variants, only.fixed)})
        if (configurations or self._shared) and not only.configurations:
            obstacle = obstacle or f"none of the configurations is for {program.name} at these levels"
        if objective not in ("time", "energy", *program.description.metrics):
            obstacle = f"{program.name} has no metric {objective}"
        if "seed" in levels:
            problem = problem.model_copy(update={"seed": levels["seed"]})
        caches = next((each for each in get_args(Caches) if each == levels.get("caches")), None)
        metric = program.description.metrics.get(objective)
        factors = levels | PORTABLE if self._experiment.portable else levels
        treatment = Treatment(factors=factors, objective=objective, maximize=bool(metric and metric.maximize))
        return Condition(problem, only, caches, treatment, obstacle)


def _factors(
    experiment: Experiment, programs: Sequence[Program], only: Restriction
) -> dict[str, list[Setting]]:
    """Reads each factor's name and levels, in any letter case."""
    parameters = [
        key for p in programs for spec in p.description.variants.values() for key in spec.parameters
    ]
    spelling = {plain_key(name): name for name in (*parameters, *GENERAL_FACTORS)}
    fixed = experiment.model_fields_set.union(only.fixed, ["variant"] if only.variant else [])
    factors: dict[str, list[Setting]] = {}
    for key, stated in experiment.factors.items():
        name = key if key in parameters else spelling.get(plain_key(key))
        if not name:
            if any(plain_key(key) in (*p.description.inputs, "dtype") for p in programs):
                raise BadInput(f"{key} belongs to a problem; give it a list of values under `problems`")
            raise unknown("factor", str(key), spelling.values())
        if name in factors or name in fixed:
            raise BadInput(f"{name} is given twice: it is a factor, and is also set elsewhere")
        with located(name):
            listed = stated if isinstance(stated, list) else [stated]
            if not listed or any(isinstance(level, list | dict) for level in listed):
                raise BadInput("needs a list of levels")
            levels = [_level(name, _text(level), programs) for level in listed]
            if len(set(levels)) < len(levels):
                raise BadInput("a level is given twice")
        factors[name] = levels
    return factors


def _text(value: object) -> str:
    """Returns a value of a YAML file as it was meant: nothing is empty, and true is 1."""
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()


def _level(name: str, text: str, programs: Sequence[Program]) -> Setting:
    if name == "options":
        return _options(text)
    if name == "seed":
        return parse_int(text, 0, MAX_SEED)
    if name == "strategy":
        return strategy_named(text)
    if name == "caches":
        if text.lower() not in get_args(Caches):
            raise unknown("level", text, get_args(Caches))
        return text.lower()
    entry = {name: text}
    (candidate, *_), *_ = _fitting(entry, programs, needs_variant=False).values()
    return candidate.variant if name == "variant" else candidate.config[name]


def _options(text: str) -> str:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"{text!r}: {error}") from None
    if words and not words[0].startswith("-"):
        raise BadInput(f'{text!r} is no build option; write "" for none')
    if INCLUDE_OPTION.search(text):
        raise BadInput("-I belongs in a variant's `options`, where its headers are watched for changes")
    return text


def _fitting(
    entry: Mapping[Any, Any], programs: Sequence[Program], *, needs_variant: bool
) -> dict[str, list[Candidate]]:
    """Reads a variant and parameters for each program that has them. It is bad input if none has."""
    texts = {str(key): _text(value) for key, value in entry.items()}
    variant = next((text for key, text in texts.items() if plain_key(key) == "variant"), None)
    settings = [f"{key}={text}" for key, text in texts.items() if plain_key(key) != "variant"]
    found, errors = {}, []
    for program in programs:
        try:
            only = parse_restriction(program, variant, settings)
            variants = allowed_variants(program, only.model_copy(update={"lossy": True}))
        except BadInput as error:
            errors.append(str(error).replace("--set ", ""))
            continue
        if needs_variant and len(variants) > 1:
            raise BadInput(f"name its variant: one of {', '.join(variants)}")
        found[program.name] = [Candidate(variant=name, config=only.fixed) for name in variants]
    if not found:
        raise BadInput("; ".join(dict.fromkeys(errors)))
    return found


def _configurations(
    entries: Sequence[Mapping[Any, Any]], programs: Sequence[Program]
) -> dict[str, list[Candidate]]:
    """Reads fixed configurations, and lists them by the programs that they fit."""
    found: dict[str, list[Candidate]] = {}
    for number, entry in enumerate(entries, 1):
        with located(f"configuration {number}"):
            for name, (candidate,) in _fitting(entry, programs, needs_variant=True).items():
                if candidate in found.setdefault(name, []):
                    raise BadInput("it is given twice")
                found[name].append(candidate)
    return found


def _within(configurations: Sequence[Candidate], variants: Sequence[str], fixed: Settings) -> list[Candidate]:
    """Keeps the configurations that agree with the factors, which supply the parameters that they lack."""
    return [
        Candidate(variant=each.variant, config=fixed | each.config)
        for each in configurations
        if each.variant in variants
        and all(each.config.get(key, level) == level for key, level in fixed.items())
    ]
