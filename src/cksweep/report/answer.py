"""What the results say, in a few sentences: the top of both reports, and the end of the terminal's output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.report import cells
from cksweep.report.cells import counted
from cksweep.report.grid import Grid
from cksweep.report.model_tables import model_rows, reference_run, unbeaten
from cksweep.report.networks import timed_networks
from cksweep.report.ranking import Pairing, Ranking, ranked
from cksweep.report.studies.bests import against_library, library_runs
from cksweep.report.studies.tables import factor_effects
from cksweep.report.tables import ADVICE, some_names
from cksweep.store.schema import ModelRecord
from cksweep.support.groups import grouped

MOST_OF_A_KIND = 3  # of models, networks, libraries and factors; the sections have the rest
RECORDED = "Recorded runs are earlier results, kept for comparison."


class Finding(NamedTuple):
    """One claim, and what it rests on."""

    claim: str
    basis: str
    section: str = "Overview"  # of report.html, where its details are


def answer(grid: Grid, *, alike_only: bool = False) -> list[Finding]:
    """Lists the findings, from the headline on. They are about the live devices, and mostly their leader."""
    ranking = ranked(grid, alike_only)
    leader = ranking.leader
    models = [*_choice(grid.basis), *_sustained(grid.basis), *_models(grid.basis)][:MOST_OF_A_KIND]
    if not leader:
        return (
            [*models, *_busy(grid), *_failures(grid)]
            if models
            else [Finding("No problem has a result", _causes(grid), "Failures")]
        )
    is_compared = any(ranking.match(leader, rival) for rival in ranking.rivals)
    return [
        *models,
        *[*_networks(grid)][:MOST_OF_A_KIND],
        *([_devices(grid, ranking, leader)] if is_compared or not models else []),
        *[*_libraries(grid, leader)][:MOST_OF_A_KIND],
        *[*_factors(grid)][:MOST_OF_A_KIND],
        *_recorded(grid, ranking, leader),
        *_busy(grid),
        *_failures(grid),
    ]


def _over(match: Pairing) -> str:
    """Says what a comparison of two devices rests on."""
    text = f"Over the {counted(match.problems, 'problem')} that both completed"
    text += f" (95% interval {cells.span(match.speed)})."
    if match.unlike:
        text += f" In {match.unlike} the kernels, seed, method or budget differ."
    if match.unchecked:
        text += f" In {match.unchecked} the answers are unchecked."
    if match.unsteady:
        text += f" In {match.unsteady} a time is noisy or drifting."
    return text


def _devices(grid: Grid, ranking: Ranking, leader: Device) -> Finding:
    """Holds the leader against its nearest live rival."""
    if not ranking.rivals:
        return _alone(grid, leader)
    match = ranking.match(leader, ranking.rivals[0])
    if not match and any(record.is_busy for record in grid.basis.records):
        return Finding("The devices cannot be compared yet", "They share no time from a quiet machine.")
    if not match:
        lack = "were measured alike on no problem" if ranking.alike_only else "have no problem in common"
        return Finding(f"The devices {lack}", "Run the same experiment on each to compare them.")
    name, rival = grid.label(leader), grid.label(ranking.rivals[0])
    basis = _over(match)
    if apart := [grid.label(device) for device in ranking.rivals if not ranking.match(leader, device)]:
        basis += f" It has nothing to compare with {some_names(apart)}."
    comparison = f"{name} is {cells.relation(match.speed.median, rival)}."
    if not match.is_clear:
        return Finding(f"{name} and {rival} are too close to call", f"{comparison} {basis}")
    if match.speed.median < 1:
        return Finding("No device beats every other on the problems that they share", f"{comparison} {basis}")
    fastest = "your fastest device" if grid.results else "fastest"
    if model_rows(grid.basis):  # a whole model may be fastest elsewhere
        fastest = "fastest on single operations"
    return Finding(f"{name} is {fastest}, {cells.relation(match.speed.median, rival)}", basis)


def _alone(grid: Grid, device: Device) -> Finding:
    """Sums up the only device that has any result."""
    records, name = grid.basis.on(device), grid.label(device)
    if len(records) == 1 and (best := records[0].best):
        claim = f"{cells.title(records[0])} takes {cells.time(best)} on {name}"
        basis = (
            f"That is {cells.speed(best)}, with {cells.variant(best)} (95% interval {cells.interval(best)})."
        )
        return Finding(claim, basis)
    times = [record.best.median_s * record.task.problem.repeats for record in records if record.best]
    claim = f"{name} completed {len(times)} of {counted(len(records), 'problem')}"
    return Finding(claim, f"Their times add up to {cells.duration(sum(times))}, with repeats counted.")


def _recorded(grid: Grid, ranking: Ranking, leader: Device) -> Iterator[Finding]:
    """Holds the fastest recorded device against the live leader."""
    others = [device for device in ranking.order if grid.results and grid.whole.origin(device).recorded]
    if not (others and (match := ranking.match(others[0], leader))):
        return
    faster, slower = (others[0], leader) if match.speed.median > 1 else (leader, others[0])
    lead = cells.relation(max(match.speed.median, 1 / match.speed.median), grid.label(slower))
    claim = f"{grid.label(faster)} is {'the fastest device, ' if match.is_clear else ''}{lead}"
    yield Finding(
        claim if match.is_clear else f"{claim}, which is too close to call", f"{_over(match)} {RECORDED}"
    )


def _choice(grid: Grid) -> Iterator[Finding]:
    """Names the fastest of the models that were compared, and the slower choices that are more accurate."""

    def words(record: ModelRecord) -> tuple[str, str]:
        assert record.best and record.model and record.model.accuracy
        figures = f"{cells.time(record.best)}, cosine {cells.cosine(record.model.accuracy.cosine)}"
        return f"{cells.title(record)} on {grid.label(record.task.device)}", figures

    for basis, front in grouped(unbeaten(grid.models), _basis).items():
        (name, figures), *others = map(words, front)
        claim = f"{name} is the fastest choice{'' if others else ', and the most accurate'}: {figures}"
        slower = "; ".join(f"{other} ({own})" for other, own in others)
        sentences = [f"Slower, and more accurate: {slower}."] if others else []
        rivals = (
            each for each in grid.models if each.model and each.model.accuracy and _basis(each) == basis
        )
        if close := [words(each)[0] for each in rivals if _is_level(each, front[0])]:
            sentences.insert(0, f"Its time is too close to call against {some_names(close)}.")
        yield Finding(claim, " ".join([*sentences, basis]), "Models")


def _is_level(record: ModelRecord, fastest: ModelRecord) -> bool:
    if record is fastest or not (record.best and fastest.best) or record.best.is_busy:
        return False
    return record.best.ci_low_s <= fastest.best.ci_high_s and fastest.best.ci_low_s <= record.best.ci_high_s


def _basis(record: ModelRecord) -> str:
    assert record.model and record.model.accuracy
    accuracy = record.model.accuracy
    return f"Accuracy is against {accuracy.reference}, on {counted(accuracy.samples, 'sample')}."


def _sustained(grid: Grid) -> Iterator[Finding]:
    """Gives the speed at which each sustained run settled."""
    for record in grid.models:
        if record.best and record.model and (run := record.model.sustained):
            steady = cells.marked(cells.duration(run.steady_s), run.is_busy)
            claim = f"{cells.title(record)} settles at {steady} on {grid.label(record.task.device)}"
            basis = (
                f"That is in the last quarter of {cells.duration(run.stretches[-1].end_s)} without a pause"
            )
            if not run.is_busy:
                basis += f", and {cells.relation(run.stretches[0].median_s / run.steady_s, 'at the start')}"
            yield Finding(claim, f"{basis}.", "Models")


def _models(grid: Grid) -> Iterator[Finding]:
    """Gives each whole model's least latency, beside its library's and the next device's."""
    has_choice = bool(unbeaten(grid.models))
    for record, *others in model_rows(grid):
        if has_choice and record.model and record.model.accuracy:
            continue
        title, best, run = cells.title(record), record.best, reference_run(record)
        if not best:
            yield Finding(f"{title} has no result", record.message.partition("\n")[0], "Failures")
            continue
        claim = f"{title} takes {cells.time(best)} on {grid.label(record.task.device)}"
        if record.task.problem.is_language:
            claim = f"{title} takes {cells.time(best)} a token on {grid.label(record.task.device)}"
        basis = f"The 95% interval is {cells.interval(best)}, and the error {cells.error(best.error)}."
        if best.arithmetic:
            basis += f" Some layers use other arithmetic: {best.arithmetic}."
        if others and (next_best := others[0].best) and not (best.is_busy or next_best.is_busy):
            is_clear = next_best.ci_low_s > best.ci_high_s
            claim += ", its fastest device" if is_clear else ""
            basis += (
                f" Next is {grid.label(others[0].task.device)}, with {cells.duration(next_best.median_s)}"
            )
            basis += "." if is_clear else ", which is too close to call."
        if run and run.time and run.speedup:
            claim += f", and is {cells.relation(run.speedup.median, run.name)}"
            theirs = f"{run.name}'s {cells.duration(run.time.median)} on the host's CPU"
            basis += f" Against {theirs} it is {against_library(record, run)}."
        yield Finding(claim, basis, "Models")


def _networks(grid: Grid) -> Iterator[Finding]:
    """Gives each network's least total on a live device."""
    for network in timed_networks(grid):
        totals = [total for total in network.totals if total.device in grid.basis.devices]
        if not totals:
            continue
        total = min(totals, key=lambda total: (len(total.lacks), total.time.median))
        basis = f"Each is timed alone (95% interval {cells.bounds(total.time, cells.duration)}). "
        basis += f"The total covers {total.coverage}."
        if network.tokens:
            basis += f" Tokens a second: {network.token_rate(total)}."
        yield Finding(
            f"The layers of {network.name} take {total.text} on {grid.label(total.device)}", basis, "Networks"
        )


def _libraries(grid: Grid, leader: Device) -> Iterator[Finding]:
    """Holds the winners against each library, on the leader or else on the first device that ran it."""
    records = sorted(grid.basis.records, key=lambda record: record.task.device.id != leader.id)
    timed = [(record, run) for record in records for run in library_runs(record) if run.speedup]
    for library, pairs in grouped(timed, lambda pair: pair[1].name).items():
        device = pairs[0][0].task.device
        own = [(record.best, run) for record, run in pairs if record.task.device.id == device.id]
        speeds = [run.speedup for _, run in own if run.speedup]
        mean = cells.mean(speeds)
        basis = f"Over the {counted(len(own), 'problem')} that both ran (95% interval {cells.span(mean)})."
        if len(own) > 1:
            losses = sum(speed.median < 1 for speed in speeds)
            worst = cells.relation(min(speeds).median)
            basis += f" {library} is faster on {losses or 'none'}; at worst they are {worst}."
        if doubts := sorted({doubt for pair in own for each in pair if each for doubt in each.doubts}):
            basis += f" Some results are marked {', '.join(doubts)}."
        claim = f"On {grid.label(device)}, the tuned kernels are {cells.relation(mean.median, library)}"
        yield Finding(claim, basis, "Study")


def _factors(grid: Grid) -> Iterator[Finding]:
    """Gives each factor's largest effect, on whichever live device that is."""
    largest = {}
    for effect in sorted(factor_effects(grid.basis), key=lambda effect: abs(math.log(effect.speed.median))):
        largest[effect.factor] = effect
    for factor, effect in largest.items():
        relation = cells.relation(effect.speed.median, f"{factor}={effect.against}")
        claim = f"On {grid.label(effect.device)}, {factor}={effect.level} is {relation}"
        basis = f"Over {counted(effect.pairs, 'pair')} of results (95% interval {cells.span(effect.speed)})."
        yield Finding(claim, basis + ("" if effect.is_checked else " Some answers are unchecked."), "Study")


def _busy(grid: Grid) -> Iterator[Finding]:
    if count := sum(record.is_busy for record in grid.basis.results):
        yield Finding(f"The machine was busy during {counted(count, 'result')}", ADVICE["busy"])


def _failures(grid: Grid) -> Iterator[Finding]:
    rows = grid.basis.all_rows
    lacking = sum(not all(record.best for record in row) for row in rows)
    if lacking and (len(rows) > 1 or any(record.best for record in rows[0])):
        where = " on some device" if len(grid.basis.devices) > 1 else ""
        claim = f"{lacking} of {counted(len(rows), 'problem')} {'has' if lacking == 1 else 'have'} no result"
        yield Finding(claim + where, _causes(grid), "Failures")


def _causes(grid: Grid) -> str:
    """Counts the problems without a result by their status."""
    rows = [{record.status for record in row if not record.best} for row in grid.basis.all_rows]
    counts = {status: sum(status in row for row in rows) for status in sorted(set().union(*rows))}
    return ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in counts.items()) + "."
