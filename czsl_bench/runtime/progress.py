"""Progress with the time left, on standard error: a bar on a terminal, and lines in a log file."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

from tqdm import tqdm

_REFRESH_SECONDS = 20
_LINE = "{desc}: {n_fmt}/{total_fmt} [{elapsed} so far, {remaining} left, {rate_fmt}{postfix}]"


class _Lines(tqdm):
    """Prints a whole line where a bar would be redrawn, and only when `refresh` is called."""

    def __init__(self, **settings: Any) -> None:
        never = float("inf")
        super().__init__(**settings, bar_format=_LINE, delay=never, mininterval=never)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


@contextmanager
def progress(label: str, total: int, unit: str, initial: int = 0) -> Iterator[Any]:
    """Yield a tqdm bar, which is silent unless the package logs at INFO."""
    is_silent = not logging.getLogger("czsl_bench").isEnabledFor(logging.INFO)
    on_terminal = sys.stderr.isatty()
    bar = (tqdm if on_terminal else _Lines)(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        dynamic_ncols=on_terminal,
        smoothing=0,  # the time left follows from the mean rate, so it includes validation
        disable=is_silent,
    )
    done = Event()

    def keep_moving() -> None:
        """One step can take minutes on a CPU."""
        while not done.wait(_REFRESH_SECONDS):
            bar.refresh()

    clock = Thread(target=keep_moving, daemon=True)
    with bar:
        clock.start()
        try:
            yield bar
        finally:
            done.set()
            clock.join()
