"""Progress bars with the time left, on standard error."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress(label: str, total: int, unit: str, initial: int = 0) -> Any:
    """Return a bar that is silent unless the package logs at INFO, and sparing in a log file."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        dynamic_ncols=True,
        delay=0 if terminal else 2,
        mininterval=0.2 if terminal else 15,
        maxinterval=60,
        disable=not logging.getLogger("czsl_bench").isEnabledFor(logging.INFO),
    )
