"""Tries every paper recipe on its real architecture: one training step and one evaluation.

    python benchmarks/paper_recipes.py [--pair-lists DIR] [--methods NAME,…] [--recipes NAME,…]

Weights are random, the batch is 2, and validation has two images. DIR holds UT-Zappos's
{train,val,test}_pairs.txt; without it, the vocabulary is a made-up one of the same size.
Nothing is downloaded: random vectors stand in for word vectors and feasibility, and
PLID has two descriptions of each pair.
"""

import argparse
import copy
import math
import os
import sys
import tempfile
import time
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import WORLDS, BackboneConfig, known_keys
from czsl_bench.data.layout import SPLITS, Dataset, read_dataset, write_layout
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runtime.hardware import choose_compute
from czsl_bench.training.batches import draw_batch, load_steps
from czsl_bench.training.build import method_class
from czsl_bench.training.model import Model
from czsl_bench.training.step import Optimiser

BENCHMARKS = "mit-states,ut-zappos,cgqa"


def pair_lists(folder: Path | None) -> dict[str, list[list[str]]]:
    if folder:
        texts = {split: (folder / f"{split}_pairs.txt").read_text() for split in SPLITS}
        return {
            split: [line.split() for line in text.splitlines()] for split, text in texts.items()
        }
    grid = [[f"kind{i % 16}", f"shoe{(i + i // 48) % 12}"] for i in range(116)]
    return {"train": grid[:83], "val": grid[68:98], "test": grid[:18] + grid[98:]}


def write_dataset(folder: Path, lists: dict[str, list[list[str]]]) -> Dataset:
    """One noise image for each training pair; one seen and one unseen in the other splits."""
    rng, records = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for split, pairs in lists.items():
        seen = [pair for pair in pairs if pair in lists["train"]]
        unseen = [pair for pair in pairs if pair not in seen]
        for i, (attr, obj) in enumerate(pairs if split == "train" else seen[:1] + unseen[:1]):
            records.append({"image": f"{split}{i}.png", "attr": attr, "obj": obj, "set": split})
            pixels = rng.integers(256, size=(102, 136, 3), dtype="uint8")
            Image.fromarray(pixels).save(folder / "images" / records[-1]["image"])
    write_layout(folder, records)
    for split, pairs in lists.items():
        path = next(folder.glob(f"*/{split}_pairs.txt"))
        path.write_text("".join(f"{attr} {obj}\n" for attr, obj in pairs))
    dataset = read_dataset(folder)
    names = dataset.attrs + dataset.objs
    lines = (" ".join([name, *map(str, rng.normal(0, 0.2, 300))]) for name in names)
    (folder / "vectors.txt").write_text("\n".join(lines))
    return dataset


@lru_cache(maxsize=1)
def pristine_backbone(*settings: object) -> Backbone:
    return load_backbone(BackboneConfig(*settings), choose_compute())


def try_recipe(registry: Registry, entry: Entry, benchmark: str, dataset: Dataset) -> str:
    cls, vectors = method_class(entry), str(dataset.folder / "vectors.txt")
    overrides: dict[str, object] = {"backbone.random_weights": True}
    if "method.word_vectors" in known_keys(cls.Config):
        overrides["method.word_vectors"] = vectors
    if "method.descriptions_per_pair" in known_keys(cls.Config):
        overrides["method.descriptions_per_pair"] = 2
    card = registry.get("datasets", benchmark).spec
    config = resolve_recipe(registry, entry, cls.Config, card, overrides).config
    needs, losses = cls.needs(config.method), []
    for own_world in WORLDS if needs.per_world else [None]:
        backbone = copy.deepcopy(pristine_backbone(*astuple(config.backbone)))
        feasibility, _ = load_source(vectors, dataset, backbone)
        model = Model(
            entry,
            config,
            dataset,
            backbone,
            seed=0,
            world=own_world or "closed",
            feasibility=feasibility,
        )
        method, val = model.method, model.inputs(dataset.val)
        if model.trains:
            train = model.inputs(dataset.train, cache=False, augment=config.train.augment)
            drawn = draw_batch(method, np.array([0, 40]), 0, 0)
            batches = next(load_steps([[drawn]], train, model.task))
            losses.append(Optimiser(method.train(), config.train).step(batches))
            method.eval().end_epoch(1)
        scorer = model.scorer()
        for _, result in scorer.select_settings(val, [own_world] if own_world else WORLDS):
            if not math.isfinite(result.metrics["standard"]["AUC"]):
                raise ValueError("the AUC is not finite")
    trained = sum(param.numel() for param in method.parameters() if param.requires_grad)
    loss = " / ".join(f"{each:.2f}" for each in losses) or "none"
    return f"{config.backbone.name}, {trained:,} trained, loss {loss}"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pair-lists", type=Path, metavar="DIR")
    parser.add_argument("--methods", help="default: all")
    parser.add_argument("--recipes", default=BENCHMARKS)
    args, registry, failed = parser.parse_args(argv), Registry(), 0
    names = (
        args.methods.split(",")
        if args.methods
        else [e.spec.name for e in registry.entries("methods")]
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CZSL_BENCH_CACHE"] = scratch
        dataset = write_dataset(Path(scratch) / "data", pair_lists(args.pair_lists))
        for name in names:
            for benchmark in args.recipes.split(","):
                start = time.process_time()
                try:
                    outcome = try_recipe(
                        registry, registry.get("methods", name), benchmark, dataset
                    )
                except Exception as error:
                    outcome, failed = f"FAILED: {error!r}", failed + 1
                print(
                    f"{name:11} {benchmark:11} {outcome} ({time.process_time() - start:.0f} s)",
                    flush=True,
                )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
