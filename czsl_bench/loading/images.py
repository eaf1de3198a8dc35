"""Turns photos into a tower's input."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T

from czsl_bench.backbones.image import Preprocessing
from czsl_bench.data.layout import Split, hash_if_found
from czsl_bench.data.photos import open_image
from czsl_bench.errors import DataError

# The indices of some images, and the seed of their augmentation or of each one's.
Request = tuple[Sequence[int], int | list[int]]


class ImageTransform:
    """The backbone's preprocessing, with one of the papers' two augmentations if asked."""

    def __init__(self, images: Preprocessing, augmentation: str | None = None) -> None:
        mode = T.InterpolationMode(images.interpolation)
        side = round(images.size / images.crop_ratio)
        steps = [T.Resize((side, side) if images.squash else side, mode), T.CenterCrop(images.size)]
        if augmentation == "perspective":
            steps += [T.RandomHorizontalFlip(), T.RandomPerspective(), T.RandomRotation(5)]
        elif augmentation == "crop":
            steps = [T.RandomResizedCrop(images.size, interpolation=mode), T.RandomHorizontalFlip()]
        self.steps = T.Compose([*steps, T.ToTensor(), T.Normalize(images.mean, images.std)])

    def __call__(self, image: Image.Image) -> Tensor:
        return self.steps(image)


class _Decoder(Dataset[Tensor | DataError]):
    def __init__(self, split: Split, transform: Callable[[Image.Image], Tensor]) -> None:
        self.paths, self.hashes, self.transform = split.paths, split.content_hashes, transform

    def __getitem__(self, request: Request) -> Tensor | DataError:
        indices, seeds = request
        if isinstance(seeds, int):
            seeds = np.random.SeedSequence(seeds).generate_state(len(indices)).tolist()
        with torch.random.fork_rng(devices=[]):
            try:
                return torch.stack(list(map(self._image, indices, seeds)))
            except DataError as error:
                return error  # raised in a worker, it would arrive wrapped in a traceback

    def _image(self, index: int, seed: int) -> Tensor:
        """Seeding each image makes augmentation the same for any workers and processes."""
        torch.default_generator.manual_seed(seed)
        path = self.paths[index]
        image = open_image(path)
        # The cache and the record name an image by the hash that it had when the command began.
        if hash_if_found(path) != self.hashes[index]:
            raise DataError(
                f"The image {path} changed while this command was running. "
                "Repeat the command once the dataset is as you want it."
            )
        return self.transform(image)


def decode(
    split: Split,
    transform: ImageTransform,
    requests: Sequence[Request],
    workers: int | None,
) -> Iterator[Tensor]:
    """Yield the pixels [B, 3, S, S] of each request in turn."""
    forks = sys.platform == "linux"  # elsewhere a worker would run the user's script again
    if workers is None:
        spare = len(os.sched_getaffinity(0)) - 2 if forks else 0
        workers = max(min(spare, 8, len(requests) // 4), 0)
    loader: Any = DataLoader(
        _Decoder(split, transform),
        sampler=requests,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers and forks else None,
        generator=torch.Generator(),  # leaves the global random state alone
    )
    for pixels in loader:
        if isinstance(pixels, DataError):
            raise pixels
        yield pixels
