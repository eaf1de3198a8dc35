"""Measures training on this machine's GPU, on ViT-L/14 with random weights and generated photos.

    python benchmarks/gpu.py [--methods A,B] [--seconds N] [key=value …]

Each method has its MIT-States recipe, on made-up pair lists of that size. Nothing is downloaded.
The settings are those of `czsl-bench run`, such as compile=true, precision=tf32 or workers=4.
"""

import argparse
import copy
import gc
import os
import sys
import tempfile
import time
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import torch
from pair_lists import SIZES, made_up_lists
from photos import write_photos
from tabulate import tabulate

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import Config, parse_overrides
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.errors import BenchError, ConfigError, as_resource_error
from czsl_bench.loading.images import default_workers
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runtime.hardware import Compute, choose_compute
from czsl_bench.runtime.memory import GB
from czsl_bench.training import method_calls
from czsl_bench.training.batches import draw_epoch, load_steps
from czsl_bench.training.build import method_class
from czsl_bench.training.checkpoints import restore_state, trained_state
from czsl_bench.training.model import Model
from czsl_bench.training.step import Optimiser

_WARM_UP, _MOST_STEPS = 2, 500
_COMPARED_IMAGES, _COMPARED_PAIRS = 2, 64


class Row(NamedTuple):
    method: str
    images_a_second: float
    waiting_for_input: str
    peak_gb: float
    float32_against_cpu: str  # the largest difference in a score, over the scores' deviation
    precision_against_cpu: str


def make_dataset(folder: Path) -> Dataset:
    """Make a 640 × 480 photo for each seen pair of MIT-States."""
    torch.manual_seed(0)
    lists = made_up_lists(SIZES["mit-states"])
    photos, few = write_photos(folder, len(lists.train), (640, 480)), slice(_COMPARED_IMAGES)
    train = Split("train", folder, photos, lists.train, lists.train)
    val = Split("val", folder, photos[few], lists.val[few], lists.val)
    return Dataset("mit-states", folder, lists.attrs, lists.objs, train, val, val)


class Clock:
    """Reads the time at which the device reaches a point of its queue, without waiting for it."""

    def __init__(self, device: torch.device) -> None:
        self.event = torch.cuda.Event(enable_timing=True) if device.type == "cuda" else None
        self.host_time = time.perf_counter()
        if self.event:
            self.event.record(torch.cuda.current_stream(device))

    def seconds_to(self, later: "Clock") -> float:
        if self.event and later.event:
            later.event.synchronize()
            return self.event.elapsed_time(later.event) / 1000
        return later.host_time - self.host_time


def time_training(model: Model, seconds: float) -> tuple[float, float]:
    """Return images a second, and the share of the time in which the device waits for them."""
    method, train = model.method.train(), model.config.train
    if not (model.trains and train.augment):
        raise ConfigError(f"{type(method).__name__} has no augmented training to measure.")
    optimiser, inputs = Optimiser(method, train), model.inputs(model.dataset.train, augment=True)
    epochs = (draw_epoch(method, train, 0, epoch) for epoch in count())
    steps = list(islice(chain.from_iterable(epochs), _MOST_STEPS))

    # The frozen part of the tower runs as a batch is loaded, and that is no waiting.
    waits, decoded = [], inputs.photos.batches

    def timed_batches(requests: list) -> object:
        before = Clock(method.device)
        for pixels in decoded(requests):
            waits.append((before, Clock(method.device)))
            yield pixels
            before = Clock(method.device)

    inputs.photos.batches = timed_batches
    loaded = load_steps(steps, inputs, model.task)
    for batches in islice(loaded, _WARM_UP):
        optimiser.step(batches)
    waits.clear()
    start, images = Clock(method.device), 0
    for batches in loaded:
        last = optimiser.queue_step(batches)
        images += sum(len(batch.images) for batch in batches)
        if time.perf_counter() - start.host_time > seconds:
            break
    elapsed = start.seconds_to(Clock(method.device))
    optimiser.read(last)
    return images / elapsed, sum(before.seconds_to(after) for before, after in waits) / elapsed


def some_scores(model: Model) -> torch.Tensor:
    method, pairs = model.method.eval(), model.dataset.train.pairs[:_COMPARED_PAIRS]
    request = list(range(_COMPARED_IMAGES)), 0
    images = next(model.inputs(model.dataset.val, cache=False).batches([request]))
    encoded, prepared = (
        method_calls.encode(method, images),
        method_calls.prepare(method, pairs, "closed"),
    )
    return method_calls.score(
        method, encoded, prepared, torch.arange(len(pairs)), len(images)
    ).cpu()


def measure(entry: Entry, config: Config, data: Dataset, pristine: Backbone, seconds: float) -> Row:
    def build(compute: Compute, settings: Config) -> Model:
        return Model(entry, settings, data, copy.deepcopy(pristine).place(compute), seed=0)

    compute = choose_compute(config.device, config.precision, config.memory_gb)
    compute = compute if config.memory_gb else compute.within_free_memory()
    with CostMeter(compute.device) as cost:
        model = build(compute, config)
        rate, waiting = time_training(model, seconds)

    on_cpu = build(Compute(), replace(config, compile=False))
    restore_state(on_cpu.method, trained_state(model.method))
    expected, differences = some_scores(on_cpu), []
    for precision in ("float32", compute.precision):
        model.backbone.use(replace(compute, precision=precision))
        differences.append(f"{(some_scores(model) - expected).abs().max() / expected.std():.1e}")
    return Row(entry.spec.name, rate, f"{waiting:.0%}", cost.peak_bytes / GB, *differences)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", default="csp,dcda_prg,troika", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=40, help="of training, for each method")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args, registry = parser.parse_intermixed_args(argv), Registry()
    overrides = {"backbone.random_weights": True, "device": "cuda"} | parse_overrides(
        args.overrides
    )
    overrides = {"backbone.name": "clip-vit-l14", "backbone.crop_ratio": 1.0} | overrides
    card = registry.get("datasets", "mit-states").spec
    entries = [registry.get("methods", name) for name in args.methods.split(",")]
    configs = [
        resolve_recipe(registry, entry, method_class(entry).Config, card, overrides).config
        for entry in entries
    ]
    first = configs[0]
    compute = choose_compute(first.device, first.precision)
    workers = default_workers(compute.device) if first.workers is None else first.workers
    print(
        f"{compute.describe()['name']}, torch {torch.__version__}, {first.backbone.name} in "
        f"{compute.precision}, {workers} loader workers, compile={first.compile}",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CZSL_BENCH_CACHE"] = folder
        data, pristine = make_dataset(Path(folder)), load_backbone(first.backbone)
        rows = []
        for entry, config in zip(entries, configs, strict=True):
            print(f"Measuring {entry.spec.name}.", file=sys.stderr)
            rows.append(measure(entry, config, data, pristine, args.seconds))
            gc.collect()
    print(tabulate(rows, [name.replace("_", " ") for name in Row._fields], floatfmt=".3g"))


if __name__ == "__main__":
    try:
        main()
    except (BenchError, torch.OutOfMemoryError) as error:
        sys.exit(str(as_resource_error(error) or error))
