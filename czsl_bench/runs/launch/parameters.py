"""Reads `--job KEY=VALUE`, and adds the defaults to make submitit's parameters."""

import re
from collections.abc import Mapping
from typing import Any

from czsl_bench.config import Overrides, parse_overrides, require
from czsl_bench.errors import ConfigError

# Each launcher's default time limit. A job that reaches it is requeued, and resumes.
MINUTES = {"slurm": 240, "local": 365 * 24 * 60}
_CPUS_PER_TASK = 8  # one for the process, and the rest for its loader workers
_COUNTS = ("gpus_per_node", "tasks_per_node", "nodes", "timeout_min", "slurm_array_parallelism")
_LISTS = ("slurm_setup", "slurm_teardown", "slurm_srun_args", "local_setup")
# Other parameters that request GPUs, each with the pattern that finds the count in its value.
_GPU_COUNTS = {"slurm_gres": r"\bgpu(?::[^:,]+)?:(\d+)\b", "slurm_gpus_per_node": r"(\d+)$"}


def read_parameters(job: Overrides) -> dict[str, Any]:
    items = [job] if isinstance(job, str) else job
    given = dict(items if isinstance(items, Mapping) else map(_parameter, items))
    if "slurm_time" in given:
        raise ConfigError("submitit needs the time limit in minutes. Give --job timeout_min=N.")
    for key, value in given.items():
        if key in _COUNTS:
            require(type(value) is int and value >= 0, key, value, "a whole number")
        if key in _LISTS and not isinstance(value, list | tuple):
            given[key] = [str(value)]
    return given


def _parameter(item: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. Only plain numbers, booleans, lists and mappings are read as YAML.

    Other values stay text, because YAML reads an account 0123 as 83, and 12:00:00 as 43200.
    """
    key, _, text = item.partition("=")
    if not key or not text:
        raise ConfigError(f"Can't read --job {item!r}. Write it as --job mem_gb=48.")
    typed = re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?|[Tt]rue|[Ff]alse|\[.*\]|\{.*\}", text)
    return key, parse_overrides([item])[key] if typed else text


def gpus_per_node(given: Mapping[str, Any], usual: int) -> int:
    for key, pattern in _GPU_COUNTS.items():
        if found := re.search(pattern, str(given.get(key, ""))):
            return int(found[1])
    return given.get("gpus_per_node", usual)


def completed(launcher: str, given: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """Add the defaults: a task with its CPUs for each GPU, and Slurm ends all if one fails."""
    parameters: dict[str, Any] = {"name": "czsl-bench", "timeout_min": MINUTES[launcher]}
    if gpus:
        parameters["tasks_per_node"] = gpus
    as_gres = "gpu" in str(given.get("slurm_gres"))
    if not as_gres and not any(key.startswith("slurm_gpus") for key in given):
        parameters["gpus_per_node"] = gpus
    if launcher == "slurm" and not any(key.startswith("slurm_cpus") for key in given):
        parameters["cpus_per_task"] = _CPUS_PER_TASK
    parameters |= given
    if not gpus:
        parameters.pop("gpus_per_node", None)
    if launcher == "slurm":
        parameters["slurm_srun_args"] = ["--kill-on-bad-exit=1", *given.get("slurm_srun_args", ())]
    return parameters
