"""A setting that is added to czsl-bench, or to a method, changes no earlier run's hash."""

from collections.abc import Iterator, Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any, TypeVar

from czsl_bench.config import EXECUTION_KEYS, Config, as_dotted, flatten

T = TypeVar("T")

_ADDED = "czsl_bench.added"

# These are in every hash. Any other core key counts only where it differs from its default.
_ORIGINAL_KEYS = frozenset(
    """
    backbone.name backbone.image_size backbone.crop_ratio backbone.random_weights
    train.epochs train.lr train.weight_decay train.batch_size train.accumulate train.lr_step
    train.lr_gamma train.augment train.augmentation train.validate_every
    eval.topk eval.feasibility eval.threshold precision method
    """.split()  # noqa: SIM905
)


def added_setting(default: T) -> T:
    """Declare a field that a method's `Config` gained after some runs were finished.

    It is left out of a run's hash while it equals `default`, which must give the earlier scores.
    """
    return field(default=default, metadata={_ADDED: True})


def added_defaults(method_config: Any = None) -> dict[str, Any]:
    """Return the default of each key that earlier records may lack, by dotted key."""
    core = as_dotted(Config()).items()
    added = {key: value for key, value in core if key not in _ORIGINAL_KEYS}
    return added | dict(_added_fields(method_config, "method."))


def _added_fields(config: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for each in fields(config) if is_dataclass(config) else ():
        if each.metadata.get(_ADDED):
            yield prefix + each.name, each.default
        yield from _added_fields(getattr(config, each.name), f"{prefix}{each.name}.")


def identifying_settings(config: Mapping[str, Any], method_config: Any) -> dict[str, Any]:
    """Return the settings of a nested config that go into the run's hash, by dotted key."""
    defaults = added_defaults(method_config)
    return {
        key: value
        for key, value in flatten(config)
        if key not in EXECUTION_KEYS and not (key in defaults and value == defaults[key])
    }
