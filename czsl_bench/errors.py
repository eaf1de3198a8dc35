"""Failures that a user can put right. The command line prints them briefly and exits with 2."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any


class BenchError(Exception):
    """A failure whose message names the cause and the next step."""


class ConfigError(BenchError):
    """An unknown name or key, or a value out of range."""


class DataError(BenchError):
    """A missing or malformed dataset, score file, vector file or record."""


class PluginError(BenchError):
    """A plugin that can't be loaded or breaks the interface."""


class WeightsError(BenchError):
    """Pretrained weights or a checkpoint that can't be had."""


class ScoreError(BenchError):
    """Scores or a loss from which no honest metric can be made."""


class ResourceError(BenchError):
    """Too little memory or disk, or a place that can't be written."""


class RunsFailed(BenchError):
    """Some runs of a grid failed. `records` holds the others; `failures` has (run, error)."""

    def __init__(
        self, records: list[dict[str, Any]], failures: list[tuple[str, Exception]]
    ) -> None:
        self.records, self.failures = records, failures
        super().__init__("\n".join(f"{label} failed. {error}" for label, error in failures))


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse a feature whose optional library is not installed."""
    if find_spec(module) is None:
        raise ConfigError(
            f"{purpose} needs {module}, which is not installed. "
            f'In a clone of czsl-bench, run: pip install ".[{extra}]"'
        )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or nothing if none is near."""
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
