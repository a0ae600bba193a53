"""Tunes from Python, as in a notebook, and returns the rows of a study's tables."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.experiments.experiment import module_experiment
from cksweep.experiments.planner import make_plan, require_something_to_try
from cksweep.experiments.work import work_of
from cksweep.problems.variables import Variables, read_variables
from cksweep.report.grid import Grid
from cksweep.report.output.ending import warn_of_failures
from cksweep.report.studies.rows import DataRow, columns_of, row_groups
from cksweep.store.folders import note_asked
from cksweep.store.repetitions import gathered
from cksweep.store.reuse import reopen_all
from cksweep.tuning.choosing.tuner import tune_all

__all__ = ["Findings", "tune"]


class Findings(NamedTuple):
    """The rows of trials.csv, variants.csv and libraries.csv. `pandas.DataFrame` takes each list as it is."""

    trials: list[DataRow]
    variants: list[DataRow]
    libraries: list[DataRow]


def tune(program: str, inputs: Mapping[str, Any] | None = None, **keys: Any) -> Findings:
    """Tunes a program at these inputs, of which any may be a list, and stores the results as a sweep does.

    `keys` are those of `snakemake all --config`, such as `trials`, `devices`, `factors` or `libraries`.
    Of the CK_* variables, only those that name devices apply. Bad input raises `cksweep.api.BadInput`.
    """
    stated = {
        "roofline": False,
        "portability": False,
        **keys,
        "problems": [{"program": program, **(inputs or {})}],
    }
    experiment = module_experiment(json.loads(json.dumps(stated, default=_plain)))
    catalog = Catalog()
    variables = replace(read_variables(os.environ, catalog), seed=None)
    experiment = experiment.model_copy(update={"devices": experiment.devices or variables.devices})
    plan = make_plan(experiment, work_of(experiment, catalog, Variables({})), catalog, variables)
    require_something_to_try(plan, catalog)
    if plan.size:
        print(plan.size, file=sys.stderr)
    reopen_all(plan.runnable, plan.results, fresh=experiment.fresh, retry_failed=experiment.retry_failed)
    records = gathered(tuned.record for tuned in tune_all(catalog, plan.tunings, plan.results))
    note_asked(plan)
    warn_of_failures(records)
    tables = {}
    for name, groups in row_groups(Grid(records)).items():
        rows = [common | row for common, own in groups for row in own]
        columns = columns_of(name, rows)
        tables[name] = [{column: row.get(column) for column in columns} for row in rows]
    return Findings(**tables)


def _plain(value: object) -> Any:
    """Turns a path, a range or one of NumPy's values into what an experiment file would hold."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    raise BadInput(f"{value!r:.60} is no number, word or list")
