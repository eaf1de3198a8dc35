"""Runs every check on each method, backbone and world."""

import logging
import os
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from czsl_bench.checks import invariance, learning, reproduction
from czsl_bench.checks.case import CheckCase
from czsl_bench.checks.report import Fault, Finding, Report, Status
from czsl_bench.config import WORLDS, Overrides, own_settings, require, with_backbone
from czsl_bench.data.layout import read_dataset
from czsl_bench.data.toy import write_toy_dataset
from czsl_bench.errors import BenchError, ConfigError, PluginError, ScoreError
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Entry, Methods, Registry, unregistered_entry
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.training.build import method_class

log = logging.getLogger("czsl_bench")

TINY_BACKBONES = ("tiny-clip", "tiny-siglip")


@dataclass(frozen=True)
class Check:
    run: Callable[[CheckCase], None]
    after: tuple[str, ...] = ()  # checks whose failure would make this one mislead
    trains: bool = False  # applies only to a method that trains
    transductive: bool | None = None  # if set, it runs only where `Needs` says the same


CHECKS = (
    Check(invariance.scores),
    Check(invariance.repeat, ("scores",)),
    Check(invariance.batch, ("repeat",), transductive=False),
    Check(invariance.chunks, ("repeat",), transductive=False),
    Check(invariance.restart, ("repeat",), transductive=True),
    Check(invariance.order, ("repeat",)),
    Check(learning.training, ("scores",), trains=True),
    Check(learning.gradients, ("training",), trains=True),
    Check(learning.frozen, ("training",), trains=True),
    Check(learning.loss, ("training",), trains=True),
    Check(reproduction.seed, ("repeat", "training")),
    Check(reproduction.checkpoint, ("seed", "frozen"), trains=True),
    Check(reproduction.cache, ("seed",)),
)
_MASKED = {"eval.feasibility": "backbone"}  # so that a method which reads feasibility gets some


def check(
    methods: Methods,
    *,
    backbone: str | None = None,
    overrides: Overrides = (),
    registry: Registry | None = None,
) -> Report:
    """Check methods on the toy dataset, offline; by default on both tiny backbones.

    A method is a registered name (or a comma list of them), a MethodSpec or a class. Its faults
    are in the report; only a mistake in the request raises.
    """
    registry = registry or Registry()
    entries, settings = _entries(methods, registry), _settings(overrides, backbone)
    named = settings.pop("backbone.name", None)
    backbones = [named] if named else TINY_BACKBONES

    findings: list[Finding] = []
    classes = []
    for entry in entries:
        try:
            classes.append((entry, method_class(entry)))
        except PluginError as error:
            findings.append(_unbuilt(entry, " and ".join(backbones), None, error))
    plans = []
    for entry, cls in classes:
        own = own_settings(settings, cls.Config, [each.Config for _, each in classes])
        for name in backbones:
            recipe = resolve_recipe(
                registry, entry, cls.Config, None, _MASKED | own | {"backbone.name": name}
            )
            worlds = WORLDS if cls.needs(recipe.config.method).per_world else [None]
            plans += [(entry, recipe.config, world) for world in worlds]

    with TemporaryDirectory(ignore_cleanup_errors=True) as root, repeatable(torch.device("cpu")):
        dataset = read_dataset(write_toy_dataset(Path(root) / "toy"))
        for number, (entry, config, world) in enumerate(plans, start=1):
            log.info("[%d/%d] %s on %s", number, len(plans), entry.spec.name, config.backbone.name)
            folder = Path(root) / str(number)
            with _cache_in(folder):
                findings += _run(CheckCase(entry, config, dataset, registry, world, folder))
    return Report(tuple(findings))


def assert_passes(methods: Methods, **options: Any) -> None:
    """Call `check` in a test: raise AssertionError, with the report, if anything fails."""
    __tracebackhide__ = True  # pytest then points at the caller
    if not (report := check(methods, **options)):
        raise AssertionError(str(report))


def _entries(methods: Methods, registry: Registry) -> list[Entry]:
    if isinstance(methods, str):
        methods = list(dict.fromkeys(filter(None, map(str.strip, methods.split(",")))))
    entries = [
        registry.get("methods", each) if isinstance(each, str) else unregistered_entry(each)
        for each in (methods if isinstance(methods, Iterable) else [methods])
    ]
    if not entries:
        raise ConfigError("No methods were given. `czsl-bench list methods` shows their names.")
    return entries


def _settings(overrides: Overrides, backbone: str | None) -> dict[str, Any]:
    # A recipe's image size is meant for a real backbone, and would make a tiny one slow.
    settings = {"backbone.image_size": None, **with_backbone(overrides, backbone)}
    for key, only in (("precision", "float32"), ("device", "cpu")):
        value = settings.setdefault(key, only)
        require(value in (only, "auto"), key, value, f"{only}, which the tolerances are made for")
    return settings | {"cache": True, "workers": 0}


def _cache_in(folder: Path) -> AbstractContextManager[Any]:
    return patch.dict(os.environ, CZSL_BENCH_CACHE=str(folder))


def _run(case: CheckCase) -> list[Finding]:
    entry, backbone = case.entry, case.config.backbone.name
    finding = partial(Finding, entry.spec.name, entry.origin, backbone, case.world)
    try:
        trains = bool(case.untrained.trained)
    except Exception as error:
        if isinstance(error, BenchError) and not isinstance(error, PluginError):
            raise  # the request is at fault, as with a backbone that can't be had
        return [_unbuilt(entry, backbone, case.world, error)]

    findings = {"interface": finding("interface", "passed")}
    for each in CHECKS:
        if each.transductive not in (None, case.untrained.needs.transductive):
            continue
        name, told = each.run.__name__, []
        status: Status = "passed"
        if each.trains and not trains:
            status = "does not apply"
        elif any(findings[other].status in ("failed", "skipped") for other in each.after):
            status = "skipped"
        else:
            try:
                with _cache_in(case.folder / name):  # none sees the features of another
                    each.run(case)
            except Exception as error:
                fault = _as_fault(error, entry)
                status, told = "failed", [fault.seen, fault.cause]
        findings[name] = finding(name, status, *told)
    return list(findings.values())


def _unbuilt(entry: Entry, backbone: str, world: str | None, error: Exception) -> Finding:
    fault = _as_fault(error, entry)
    about = (entry.spec.name, entry.origin, backbone, world)
    return Finding(*about, "interface", "failed", fault.seen, fault.cause)


def _as_fault(error: Exception, entry: Entry) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, PluginError):
        return Fault(str(error), "The method breaks the interface of czsl_bench.api.Method.")
    if isinstance(error, ScoreError):  # its advice, on rates and precision, is for a run
        return Fault(
            "The training loss is NaN or infinite.",
            "A division by zero or a log of zero, or a gradient that was not finite a step before.",
        )
    # The innermost line in the method's own package says more than one deep in torch.
    frames = list(traceback.walk_tb(error.__traceback__))
    package = entry.load(entry.spec.method).__module__.partition(".")[0]
    own = [f for f in frames if f[0].f_globals.get("__name__", "").partition(".")[0] == package]
    frame = traceback.StackSummary.extract(iter(own or frames))[-1]
    return Fault(
        f"It raises {type(error).__name__}: {error}",
        f"See `{frame.name}` at {frame.filename}:{frame.lineno}: {frame.line}",
    )
