"""Measures a run's wall time and peak memory."""

import threading
import time
from typing import Self

import psutil
import torch


class CostMeter:
    """The operating system keeps one peak for a process's whole life, so a thread samples it."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._peak = device, 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        self._start = time.monotonic()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
        self.seconds = time.monotonic() - self._start
        cuda = self.device.type == "cuda"
        self.peak_bytes = torch.cuda.max_memory_allocated(self.device) if cuda else self._peak

    def _sample(self) -> None:
        process = psutil.Process()
        while True:
            self._peak = max(self._peak, process.memory_info().rss)
            if self._stop.wait(0.05):
                return
