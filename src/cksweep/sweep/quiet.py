"""Keeps Snakemake's own chatter off the terminal. Its log file has all of it, and so has `--verbose`."""

import logging
import sys
from collections.abc import Iterator
from typing import Any

PREAMBLE_EVENTS = ("workflow_started", "resources_info")
PREAMBLE = ("Assuming unrestricted", "Building DAG", "Using shell", "Conda environments: ignored")


def hide_preamble(workflow: Any) -> None:
    """Hides what Snakemake says before its first job. A dry run keeps its table of jobs."""
    settings = workflow.output_settings
    hidden = PREAMBLE_EVENTS if settings.dryrun else (*PREAMBLE_EVENTS, "run_info")

    def is_shown(record: logging.LogRecord) -> bool:
        return getattr(record, "event", None) not in hidden and not str(record.msg).startswith(PREAMBLE)

    for handler in _handlers(workflow):
        handler.addFilter(is_shown)


def hide_jobs(workflow: Any) -> None:
    """Leaves only Snakemake's warnings and errors, since the sweep's own progress says the rest better."""
    for handler in _handlers(workflow):
        handler.setLevel(logging.WARNING)
        handler.setStream(sys.stderr)


def _handlers(workflow: Any) -> Iterator["logging.StreamHandler[Any]"]:
    for handler in logging.getLogger("snakemake.logging").handlers:
        is_wanted = handler.name == "DefaultStreamHandler" and not workflow.output_settings.verbose
        if is_wanted and isinstance(handler, logging.StreamHandler):
            yield handler
