"""The names of the files in a run's folder, and how to find such a folder. It needs no torch."""

import re
from pathlib import Path

from czsl_bench.errors import ConfigError, DataError
from czsl_bench.records import RECORD_FILE
from czsl_bench.runtime.files import reading, user_path

LOCK_FILE = ".lock"
FINISHING_FILE = ".finishing"  # while it exists, the other files may not be the record's
FORCED_FILE = ".forced"  # the run is to be trained again
RERUNNING_FILE = "unfinished-forced"  # that training has begun
FAILURE_FILE = "failure.txt"
# The .st files are safetensors too. Only checkpoints have that suffix, so a glob finds them alone.
LABELS_FILE = "labels.st"


# In these, `world` is None unless the method trains once per world.
def world_suffix(world: str | None) -> str:
    return f"-{world}" if world else ""


def checkpoint_name(world: str | None) -> str:
    return f"checkpoint{world_suffix(world)}.safetensors"


def initial_name(world: str | None) -> str:
    return f"initial{world_suffix(world)}.st"


def last_state_name(world: str | None) -> str:
    return f"last-state{world_suffix(world)}.st"


def epochs_name(world: str | None) -> str:
    return f"epochs{world_suffix(world)}.csv"


def images_name(world: str) -> str:
    return f"images-{world}.npz"


def run_folder(
    out: Path, dataset: str, backbone: str, method: str, config_hash: str, seed: int
) -> Path:
    safe = (re.sub(r"[^\w.+@-]", "_", name) for name in (dataset, backbone, method))
    return out.joinpath(*safe, f"{config_hash}-seed{seed}")


def has_unfinished(folder: Path) -> bool:
    """Say whether work has begun, or was asked for, that the folder's record does not reflect."""
    markers = (folder / FINISHING_FILE, folder / FORCED_FILE)
    return any(folder.glob("unfinished*")) or any(marker.exists() for marker in markers)


def find_records(run: str | Path) -> list[Path]:
    """Return the record of a run, given it or its folder, or else every record under a folder."""
    path = user_path(run)
    path = path.parent if path.name == RECORD_FILE else path
    own = path / RECORD_FILE
    with reading(path):
        found = [own] if own.is_file() else sorted(path.glob(f"**/{RECORD_FILE}"))
    if not found:
        raise DataError(
            f"{path} is not the folder of a finished run. Give one that holds {RECORD_FILE}; "
            "`czsl-bench list runs` shows them."
        )
    return found


def find_run_folder(run: str | Path) -> Path:
    """Return a finished run's folder, given it, its record, or a folder that holds no other run."""
    found = find_records(run)
    if len(found) > 1:
        raise ConfigError(f"{run} holds {len(found)} runs. Name one, such as {found[0].parent}.")
    if found[0].with_name(FINISHING_FILE).exists():
        raise DataError(f"{found[0].parent} is half rewritten. Repeat its `run` command first.")
    return found[0].parent
