"""Seeds, and the setting under which one seed gives one result."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derived_seed(*keys: int) -> int:
    """Return a seed that depends on all of `keys`, and on nothing that ran before."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])


def seed_everything(seed: int) -> None:
    """Seed the global generators that a method might draw from."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On the CPU, sum gradients in a fixed order, so that one seed gives one result."""
    if device.type != "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    settings: Any = torch.utils.deterministic
    fill, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        settings.fill_uninitialized_memory = fill
