"""Tells the configs of one method apart, and names each by the settings that differ."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from czsl_bench.added_settings import added_defaults
from czsl_bench.config import EXECUTION_KEYS, flatten
from czsl_bench.records import Record
from czsl_bench.reporting.groups import group_by

_BATCH_SIZE = "eval.batch_size"
_defaults = cache(added_defaults)


class ConfigId(NamedTuple):
    """Runs of one method on one dataset share a row if they agree on this."""

    version: int
    config_hash: str
    batch_size: str  # of evaluation; empty unless the method is transductive


def ignored_keys(transductive: bool) -> set[str]:
    """Return the keys that move no score. The batch size moves a transductive method's."""
    return EXECUTION_KEYS - {_BATCH_SIZE} if transductive else EXECUTION_KEYS


def dotted_settings(run: Record) -> dict[str, Any]:
    """Return every setting of a run, with the default of each key that its record predates."""
    return _defaults() | dict(flatten(run.config.model_dump()))


def assignment(key: str, value: Any) -> str:
    """Write a setting as it is given on the command line."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"{key}={text}"


def config_ids(runs: Sequence[Record]) -> list[ConfigId]:
    """Identify the config of each of one method's runs on one dataset."""
    hashes = _hashes_in_any_order(runs)
    transductive = {(r.method_version, hashes[r.config_hash]) for r in runs if r.transductive}
    ids = []
    for run in runs:
        config = run.method_version, hashes[run.config_hash]
        batch_size = str(dotted_settings(run)[_BATCH_SIZE]) if config in transductive else ""
        ids.append(ConfigId(*config, batch_size))
    return ids


def _hashes_in_any_order(runs: Sequence[Record]) -> dict[str, str]:
    """Map to one hash all config hashes that differ only by the order of the dataset's records."""
    by_hash = {run.config_hash: run for run in runs}
    hashes = {config_hash: config_hash for config_hash in by_hash}
    if len({run.content_hash for run in runs}) == 1:
        return hashes
    for alike in group_by(by_hash.values(), _settings_text).values():
        # Two hashes for one order differ in something that the settings don't show.
        if len({run.content_hash for run in alike}) == len(alike):
            own = [run.config_hash for run in alike]
            hashes |= dict.fromkeys(own, min(own))
    return hashes


def _settings_text(run: Record) -> str:
    settings = dotted_settings(run).items()
    return json.dumps({k: v for k, v in settings if k not in EXECUTION_KEYS}, sort_keys=True)


def config_names(examples: Mapping[ConfigId, Record]) -> dict[ConfigId, str]:
    """Name each config by the keys on which they differ, or by its hash if those don't tell."""
    if len(examples) == 1:
        return dict.fromkeys(examples, "")
    settings = {config: dotted_settings(run) for config, run in examples.items()}
    first = next(iter(settings.values()))
    ignored = ignored_keys(any(config.batch_size for config in examples))
    keys = sorted(set().union(*settings.values()) - ignored)
    varied = [key for key in keys if any(s.get(key) != first.get(key) for s in settings.values())]
    several_versions = len({config.version for config in examples}) > 1

    parts = {}
    for config, own in settings.items():
        version = [f"version {config.version}"] if several_versions else []
        parts[config] = (*version, *(assignment(key, own[key]) for key in varied if key in own))
    uses = Counter(parts.values())
    for config, own_parts in parts.items():
        if not own_parts or uses[own_parts] > 1:
            parts[config] = (*own_parts, f"config {config.config_hash}")
    return {config: ", ".join(own_parts) for config, own_parts in parts.items()}
