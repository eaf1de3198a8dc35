"""Turns a split's photos into batches of a tower's input, with workers if there are CPUs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from czsl_bench.data.hashing import hash_if_found
from czsl_bench.data.layout import Split
from czsl_bench.data.photos import open_image
from czsl_bench.errors import DataError, ImageError
from czsl_bench.loading.photo_cache import MAX_CACHED_PIXELS, cached_photos, pack
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.environment import usable_cpus
from czsl_bench.runtime.hardware import to_device
from czsl_bench.runtime.seeds import derived_seed

# The indices of some images, and the seed of their augmentation.
Request = tuple[Sequence[int], int]

_FORKS = sys.platform == "linux"  # elsewhere a worker would run the user's script again
_MAX_WORKERS = 8
_PIECE = 8  # photos that a worker decodes for the cache at a time


def default_workers(device: torch.device) -> int:
    """Use the CPUs that computing leaves: all but one beside a GPU, and all but two without."""
    spare = usable_cpus() - (2 if device.type == "cpu" else 1)
    return max(min(spare, _MAX_WORKERS), 0) if _FORKS else 0


class Photos:
    """A CPU augments photo by photo, which is faster there. Any other device does so in batches."""

    def __init__(
        self, split: Split, transform: ImageTransform, device: torch.device, workers: int | None
    ) -> None:
        from czsl_bench.loading.device_augmentation import ON_DEVICE  # it loads torchvision

        self.paths, self.hashes, self.name = split.paths, split.content_hashes, split.name
        self.transform, self.device, self.workers = transform, device, workers
        self.cached: dict[int, np.ndarray] = {}
        in_batches = device.type != "cpu" and not transform.views
        kind = ON_DEVICE.get(transform.augmentation) if in_batches else None
        self.on_device = kind(transform.images) if kind else None

    @property
    def cache_key(self) -> dict[str, str]:
        steps = map(repr, self.transform.fixed_steps.transforms)
        return {"decoded photos": "whole" if self.transform.needs_whole_photo else ", ".join(steps)}

    def fill_cache(self, limit_gb: float, processes: Processes) -> None:
        """Decode each photo once, as far as the steps that no draw changes."""
        if self.workers and not _FORKS:  # each worker would get its own copy of the whole cache
            return
        self.cached = cached_photos(
            self.cache_key,
            self.hashes,
            self._shards,
            limit_gb,
            f"{self.name} photos",
            processes,
        )

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        """Yield each request's normalised pixels [B, 3, S, S] or [B, 1 + views, 3, S, S]."""
        for batch in self._load(self.host_batch, requests, pinned=self.device.type == "cuda"):
            batch = tree_map_only(Tensor, lambda tensor: to_device(tensor, self.device), batch)
            pixels = self.on_device.apply(batch) if self.on_device else batch.movedim(-1, -3)
            yield self.transform.normalise(pixels)

    def host_batch(self, request: Request) -> Any:
        """Do the CPU's part of a batch."""
        indices, seed = request
        finish = self.on_device.draw if self.on_device else self.transform.finish
        images: list[Any] = []
        with torch.random.fork_rng(devices=[]):
            for index in indices:
                torch.default_generator.manual_seed(self.image_seed(index, seed))
                images.append(finish(self.decoded(index)))
        if self.on_device:
            return self.on_device.collate(images)
        return torch.from_numpy(np.stack(images))

    def image_seed(self, index: int, seed: int) -> int:
        """An image's draws follow from its content, so they are the same in any batch or run."""
        own = int(self.hashes[index][:8], 16)
        return derived_seed(seed, own) if self.transform.augmentation else own

    def decoded(self, index: int) -> np.ndarray:
        if index in self.cached:
            return self.cached[index]
        path = self.paths[index]
        photo = open_image(path)
        # The cache and the record name an image by the hash that it had when the command began.
        if hash_if_found(path) != self.hashes[index]:
            raise ImageError(
                f"The image {path} changed while this command was running. "
                "Repeat the command once the dataset is as you want it."
            )
        return np.asarray(self.transform.fixed_steps(photo))

    def _shards(self, parts: list[list[int]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Workers pass their results through shared memory, so each gets only a few photos."""
        pieces = [[rows[i : i + _PIECE] for i in range(0, len(rows), _PIECE)] for rows in parts]
        loaded = self._load(self._packed, list(chain.from_iterable(pieces)), pinned=False)
        for own in pieces:
            pixels, shapes = zip(*islice(loaded, len(own)), strict=True)
            yield torch.cat(pixels), torch.cat(shapes)

    def _packed(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        left_out, most = np.empty((0, 0, 3), np.uint8), 3 * MAX_CACHED_PIXELS
        return pack([x if x.size <= most else left_out for x in map(self.decoded, indices)])

    def _load(
        self, work: Callable[[Any], Any], items: Sequence[Any], pinned: bool
    ) -> Iterator[Any]:
        workers = self.workers
        if workers is None:
            workers = min(default_workers(self.device), len(items) // 4)
        loader: Any = DataLoader(
            _Work(work),
            sampler=items,
            batch_size=None,
            num_workers=workers,
            pin_memory=pinned,
            multiprocessing_context="fork" if workers and _FORKS else None,
            generator=torch.Generator(),  # leaves the global random state alone
        )
        for result in loader:
            if isinstance(result, DataError):
                raise result
            yield result


class _Work(Dataset[Any]):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __getitem__(self, item: Any) -> Any:
        try:
            return self.work(item)
        except DataError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
