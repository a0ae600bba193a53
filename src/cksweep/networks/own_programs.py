"""What the user's own programs have to do with a model's layers."""

from collections.abc import Collection, Iterator, Sequence

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.models.decompositions import DECOMPOSITIONS
from cksweep.models.graph.supplied import implementer_of, solvers_of
from cksweep.models.operators import OPERATORS
from cksweep.problems.problem import Problem


def rivals_of(problem: Problem, catalog: Catalog) -> list[Problem]:
    """Returns a layer's problem for each of the user's programs that solve it."""
    return [
        problem.model_copy(update={"program": program.name, "solves": problem.program})
        for program in solvers_of(catalog, problem.program)
        if not program.unsupported(problem.p)
    ]


def why_unused(problems: Sequence[Problem], operators: Collection[str], catalog: Catalog) -> Iterator[str]:
    """Says so of each of the user's programs that might be meant for a model, and takes no part in it."""
    for name in catalog.folders:
        try:
            description = catalog.description(name)
        except BadInput as error:
            yield f"{name} takes no part, since it cannot be read: {error}"
            continue
        layers = [problem for problem in problems if problem.program == description.solves]
        if layers and not any(each.program == name for own in layers for each in rivals_of(own, catalog)):
            reason = catalog.program(name).unsupported(layers[0].p) or "a command cannot be part of a model"
            yield f"{name} solves {description.solves}, but none of this model's: {reason}"
    for operator in operators:
        if operator in OPERATORS | DECOMPOSITIONS and (program := implementer_of(catalog, operator)):
            yield f"{program.name} implements {operator}, which cksweep has, so it takes no part"
