"""A method on random weights, with a dataset's pair lists and synthetic photos."""

import copy
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import torch
from pair_lists import PairLists, load_lists
from photos import write_photos
from torch import Tensor

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig, is_known_key, parse_overrides
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.loading.images import Request
from czsl_bench.loading.inputs import Inputs
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.runtime.hardware import choose_compute
from czsl_bench.task import Batch
from czsl_bench.training.batches import BatchIndices, draw_epoch, load_steps
from czsl_bench.training.build import build_method, make_task, method_class
from czsl_bench.training.scorer import Scorer

_PHOTOS = 8  # this many photos stand in for all training images, so that the cache fills quickly


class LoopedInputs(Inputs):
    """Maps every image index to one of a few photos, which are loaded anew for each request."""

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        count = len(self.split)
        return super().batches([([i % count for i in rows], seed) for rows, seed in requests])


class Workload:
    """The method with its paper's recipe for the dataset, on the CPU.

    `options` holds speed.py's flags, and a scratch `folder`.
    """

    def __init__(
        self,
        name: str,
        dataset: str,
        options: Namespace,
        *,
        world: str = "closed",
        test_images: int = _PHOTOS,
        memory_gb: float | None = None,
        train_images: int | None = None,
    ) -> None:
        torch.manual_seed(0)
        registry, lists = Registry(), load_lists(dataset, options.data_root)
        entry, card = registry.get("methods", name), registry.get("datasets", dataset).spec
        cls = method_class(entry)
        given = parse_overrides(getattr(options, "overrides", ())).items()
        overrides = {key: value for key, value in given if is_known_key(key, cls.Config)}
        self.config = resolve_recipe(registry, entry, cls.Config, card, overrides).config
        self.dataset = _dataset(dataset, lists, options.folder, test_images, train_images)
        self.feasibility = lists.feasibility.view(len(lists.attrs), -1)

        backbone = copy.deepcopy(_backbone(options.backbone, options.blocks, options.text_blocks))
        backbone.place(choose_compute("cpu", options.precision, memory_gb))
        self.needs = needs = cls.needs(self.config.method)
        task = make_task(self.dataset, needs, world if needs.per_world else None, self.feasibility)
        self.method = build_method(entry, self.config.method, backbone, task, seed=0)

    def training_inputs(self, *, cached: bool) -> Inputs:
        """Return the images from a warm cache, or else with the recipe's augmentation."""
        augmentation = None if cached else self.config.train.augmentation
        method = self.method
        return LoopedInputs(
            self.dataset.val,
            method.backbone,
            method.frozen_depth,
            augmentation=augmentation,
            views=self.needs.views,
        )

    def load_step(self, inputs: Inputs) -> list[Batch]:
        """Return the batches of one optimiser step."""
        self.method.train()
        return next(load_steps(self.first_step, inputs, self.method.task))

    def evaluate(self, world: str) -> None:
        """Encode the world's pairs, then decode, score and evaluate the test images."""
        method = self.method
        inputs = Inputs(
            self.dataset.test,
            method.backbone,
            method.frozen_depth,
            cache=False,
            views=self.needs.views,
        )
        scorer = Scorer(method, self.dataset, self.config.eval, self.feasibility)
        scorer.evaluate(inputs, [scorer.setting(world)])

    @cached_property
    def first_step(self) -> list[list[BatchIndices]]:
        return draw_epoch(self.method, self.config.train, seed=0, epoch=0)[:1]


@lru_cache(maxsize=1)
def _backbone(name: str, blocks: int | None, text_blocks: int | None) -> Backbone:
    backbone = load_backbone(BackboneConfig(name, random_weights=True))
    if blocks:
        image = backbone.image
        inner = getattr(image.inner, "blocks", None) or image.inner.transformer.resblocks
        for tower in (image.blocks, inner, backbone.text.blocks):
            del tower[blocks:]
    if text_blocks:
        del backbone.text.blocks[text_blocks:]
    return backbone


def _dataset(
    name: str, lists: PairLists, folder: Path, test_images: int, train_images: int | None
) -> Dataset:
    """Training has the seen pairs in turn; half the test images are of unseen pairs."""
    photos = write_photos(folder, max(_PHOTOS, test_images))
    seen = (lists.test[:, None] == lists.train).all(dim=2).any(dim=1)
    half = test_images // 2
    labels = torch.cat([lists.test[seen][:half], lists.test[~seen][: test_images - half]])
    rows = torch.arange(train_images or len(lists.train))
    looped = tuple(photos[i % _PHOTOS] for i in range(len(rows)))
    return Dataset(
        name,
        folder,
        lists.attrs,
        lists.objs,
        Split("train", folder, looped, lists.train[rows % len(lists.train)], lists.train),
        Split("val", folder, photos[:_PHOTOS], lists.val[:_PHOTOS], lists.val),
        Split("test", folder, photos[:test_images], labels, lists.test),
    )
