"""Each fast path against the plain path, on MIT-States."""

from argparse import Namespace

import torch
from measuring import print_row, seconds_of
from workloads import Workload

from czsl_bench.loading.inputs import Inputs
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.training.method_calls import prepare
from czsl_bench.training.step import Optimiser, backpropagate

METHODS = ("csp", "dcda_prg")
_OPERATORS = 6  # how many of a profile's slowest operators are printed


class Steps:
    def __init__(self, work: Workload) -> None:
        self.work, self.optimiser = work, Optimiser(work.method, work.config.train)

    def take(self, inputs: Inputs, text_once: bool = True) -> None:
        """Load a step's images and train on them."""
        batches = self.work.load_step(inputs)
        with repeatable(self.work.method.device):
            while not text_once and len(batches) > 1:
                backpropagate(self.work.method, [batches.pop()])
            self.optimiser.step(batches)

    def print_profile(self, inputs: Inputs) -> None:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            self.take(inputs)
        times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
        for name in sorted(times, key=times.get, reverse=True)[:_OPERATORS]:
            print(f"    {times[name] / sum(times.values()):4.0%} {name}", flush=True)


def training(options: Namespace) -> None:
    """One optimiser step of the paper's recipe; each row adds a fast path to those above it."""
    print_row("", "seconds", "speed-up")
    for name in options.methods or METHODS:
        work = Workload(name, "mit-states", options)
        if not work.method.param_groups():
            continue
        steps, train = Steps(work), work.config.train
        augmented, cached = (work.training_inputs(cached=cached) for cached in (False, True))
        print(f"{name}, {train.accumulate} × {train.batch_size} images. Profile of the last row:")
        steps.print_profile(cached)  # first, so that it warms up the kernels and Adam
        paths = [("plain", False, False, augmented), ("text shortcuts", True, False, augmented)]
        if train.accumulate > 1:
            paths.append(("text once a step", True, True, augmented))
        if cached.cached is not None:
            paths.append(("warm cache, no augmentation", True, True, cached))
        times = []
        for label, shortcuts, text_once, inputs in paths:
            work.method.backbone.text.shortcuts = shortcuts
            times.append(seconds_of(steps.take, inputs, text_once))
            print_row(f"  {label}", times[-1], times[0] / times[-1])


def prompts(options: Namespace) -> None:
    """Encoding the closed world's pairs, as each evaluation does once."""
    print_row("", "plain s", "fast s", "speed-up")
    for name in options.methods or METHODS:
        work, times = Workload(name, "mit-states", options), {}
        pairs = work.dataset.world_pairs("closed")
        for shortcuts in (True, False):
            work.method.backbone.text.shortcuts = shortcuts
            times[shortcuts] = seconds_of(prepare, work.method, pairs, "closed")
        print_row(name, times[False], times[True], times[False] / times[True])
