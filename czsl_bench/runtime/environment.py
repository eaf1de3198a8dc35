"""What the environment says of this process's place among several."""

import os


def is_distributed() -> bool:
    """Say whether this process is one of several, as under `torchrun`."""
    return os.environ.get("WORLD_SIZE", "1") not in ("", "1")


def usable_cpus() -> int:
    """Count this process's share of the CPUs that its affinity mask and its container allow."""
    from joblib import cpu_count

    allowed, processes = cpu_count(), int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    # Slurm's count is for one task, which is one process unless torchrun starts several in it.
    if (per_task := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        allowed = min(allowed, int(per_task))
        processes = processes if "TORCHELASTIC_RUN_ID" in os.environ else 1
    return max(allowed // processes, 1)


def is_main_process() -> bool:
    """Only the first process prints progress and results, and writes tables."""
    return not is_distributed() or os.environ.get("RANK", "0") == "0"
