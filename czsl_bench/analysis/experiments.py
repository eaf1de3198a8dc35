"""Finds the seeds of an experiment by folder, by its method's name, or by METHOD@HASH."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.errors import ConfigError, DataError, did_you_mean, some_of
from czsl_bench.records import RECORD_FILE, read_record
from czsl_bench.reporting.groups import group_by
from czsl_bench.runs.finding import find_records, without_superseded
from czsl_bench.runtime.files import user_path

log = logging.getLogger("czsl_bench")

Seeds = Sequence[FinishedRun]  # of one experiment

_FIELDS = ("method", "dataset", "backbone", "config_hash", "protocol", "method_version", "code")
_CHOICES_SHOWN = 20


def open_seeds(given: str | Path, places: Places) -> Seeds:
    """Open the one experiment that `given` names. A run's own folder gives that seed alone."""
    return _only(given, open_experiments(given, places))


def _only(given: str | Path, experiments: Sequence[Seeds]) -> Seeds:
    first, *others = experiments
    if others:
        one, other = first[0].record, others[0][0].record
        differing = next(key for key in _FIELDS if getattr(one, key) != getattr(other, key))
        raise ConfigError(
            f"{given} holds several experiments, which differ in {differing}. "
            f"Name one as METHOD@HASH, or by its folder:{_choices(experiments)}"
        )
    return first


def open_experiments(given: str | Path, places: Places) -> list[Seeds]:
    """Open the experiments of a folder or a name: the current ones, or the one that @HASH names."""
    where, prefix = str(given), ""
    if not user_path(given).exists() and (found := re.fullmatch(r"(.+)@(\w+)", where)):
        where, prefix = found[1], found[2].lower()
    runs = _runs_in_folder(where, places) or _runs_of_method(where, places)
    if not prefix:
        current = without_superseded({run.folder: run.record for run in runs})
        earlier, runs = runs, [run for run in runs if run.folder in current]
        codes = {run.record.code for run in runs}
        if others := sorted({_name(run) for run in earlier if run.record.code not in codes}):
            log.info("Using the newest code in %s. Other code ran as %s.", where, some_of(others))
    runs.sort(key=lambda run: run.record.seed)
    identity = attrgetter(*_FIELDS)
    every: list[Seeds] = list(group_by(runs, lambda run: identity(run.record)).values())
    chosen = [seeds for seeds in every if seeds[0].record.config_hash.startswith(prefix)]
    if not chosen:
        raise ConfigError(f"No hash of {where} starts with {prefix}. It has:{_choices(every)}")
    for seeds in chosen:
        seed, count = Counter(run.record.seed for run in seeds).most_common(1)[0]
        if count > 1:
            raise ConfigError(f"{given} holds seed {seed} {count} times. Move the copies out.")
    return [_only(given, chosen)] if prefix else chosen


def _runs_in_folder(where: str, places: Places) -> list[FinishedRun]:
    try:
        files = find_records(where)
    except DataError:
        if Path(where).name != where:
            raise
        return []  # a plugin's source folder often has its method's name
    return [_open(file, places) for file in files]


def _runs_of_method(name: str, places: Places) -> list[FinishedRun]:
    files = sorted(user_path(places.out).glob(f"*/*/*/*/{RECORD_FILE}"))
    by_method = group_by(files, lambda file: file.parts[-3])
    if name not in by_method:
        raise DataError(
            f"{name} is not the folder of a finished run, nor a method with one in {places.out}."
            f"{did_you_mean(name, by_method)} `czsl-bench list runs` shows the runs, and --out "
            "names another results folder."
        )
    runs = [_open(file, places) for file in by_method[name]]
    if places.dataset:
        wanted = user_path(places.dataset).name
        runs = [run for run in runs if run.record.dataset == wanted] or runs
    return runs


def _open(file: Path, places: Places) -> FinishedRun:
    record = read_record(file)
    if record.external:  # it may lack validation's choices, which a run must have
        return FinishedRun(file.parent, record, places)
    return FinishedRun.open(file, places)


def _name(run: FinishedRun) -> str:
    return f"{run.record.method}@{run.record.config_hash}"


def _choices(experiments: Sequence[Seeds]) -> str:
    lines = []
    for seeds in experiments[:_CHOICES_SHOWN]:
        record = seeds[0].record
        facts = [record.dataset, record.backbone, seed_list(seeds)]
        facts += [f"{key}={value}" for key, value in record.recipe.changes.items()]
        if record.feasibility and record.feasibility.source != "none":
            facts.append(f"masked by {record.feasibility.source}")
        facts += ["chosen by a search"] if record.tuning else []
        lines.append(f"\n  {_name(seeds[0])}: {'; '.join(facts)}")
    if len(experiments) > _CHOICES_SHOWN:
        lines.append("\n  and more, which `czsl-bench list runs` shows")
    return "".join(lines)


def seed_list(seeds: Seeds) -> str:
    numbers = ", ".join(str(run.record.seed) for run in seeds)
    return f"seed {numbers}" if len(seeds) == 1 else f"seeds {numbers}"


def labels(experiments: Sequence[Seeds]) -> list[str]:
    """Name each experiment by its method, and by its hash or seeds too where names would repeat."""
    records = [seeds[0].record for seeds in experiments]
    names = []
    for seeds, record in zip(experiments, records, strict=True):
        hashes = [other.config_hash for other in records if other.method == record.method]
        name = record.method + (f"@{record.config_hash[:6]}" if len(set(hashes)) > 1 else "")
        if hashes.count(record.config_hash) > 1:
            name += f", {seed_list(seeds)}"
        names.append(name)
    return names
