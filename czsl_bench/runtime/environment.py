"""What the environment says of this process's place among several."""

import os


def is_distributed() -> bool:
    """Say whether this process is one of several, as under `torchrun`."""
    return os.environ.get("WORLD_SIZE", "1") not in ("", "1")


def is_main_process() -> bool:
    """Only the first process prints progress and results, and writes tables."""
    return not is_distributed() or os.environ.get("RANK", "0") == "0"
