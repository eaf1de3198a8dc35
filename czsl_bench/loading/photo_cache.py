"""Keeps decoded photos on disk, as uint8. A photo that is not there is decoded each time."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl_bench.errors import ResourceError
from czsl_bench.loading.cache_folder import photos_root, used_bytes
from czsl_bench.loading.shards import SPARE_BYTES, Shards, fill_together, stretches
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.memory import GB
from czsl_bench.runtime.progress import progress

log = logging.getLogger("czsl_bench")

MAX_CACHED_PIXELS = 2_000_000  # of one photo


def pack(images: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Return images [H, W, 3] of any sizes as one flat tensor, and their shapes [N, 3]."""
    shapes = [image.shape for image in images]
    pixels = torch.empty(sum(image.size for image in images), dtype=torch.uint8)
    for image, place in zip(images, unpack(pixels, shapes), strict=True):
        np.copyto(place.numpy(), image)
    return pixels, torch.tensor(shapes)


def unpack(pixels: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    parts = pixels.split([math.prod(shape) for shape in shapes])
    return [part.view(*shape) for part, shape in zip(parts, shapes, strict=True)]


def photo_shards(key: Mapping[str, Any]) -> Shards:
    return Shards(photos_root(), key, lambda each: unpack(each["pixels"], each["shapes"].tolist()))


def cached_photos(
    key: Mapping[str, Any],
    content_hashes: Sequence[str],
    decode: Callable[[list[list[int]]], Iterator[tuple[Tensor, Tensor]]],
    limit_gb: float,
    label: str,
    processes: Processes,
) -> dict[int, np.ndarray]:
    """Return a split's cached photos by index. `decode` yields each list of images, packed."""
    shards = photo_shards(key)
    index_of = {name: index for index, name in enumerate(content_hashes)}
    shortages: list[ResourceError] = []

    def fill(names: Sequence[str]) -> None:
        missing = shards.open(names)
        if shortages or not missing:
            return
        parts = stretches(missing)
        decoded = decode([[index_of[name] for name in part] for part in parts])
        try:
            with progress(f"Decoding {label}", len(missing), "image") as bar:
                for part, (pixels, shapes) in zip(parts, decoded, strict=True):
                    _require_room(len(pixels), limit_gb)
                    shards.save(part, {"pixels": pixels, "shapes": shapes})
                    bar.update(len(part))
        except ResourceError as error:
            shortages.append(error)

    fill_together(fill, content_hashes, processes)
    if shortages:
        log.warning("%s The remaining %s are decoded each time instead.", shortages[0], label)
    photos = {name: photo.numpy() for name, photo in shards.entries.items() if photo.numel()}
    return {index: photos[name] for index, name in enumerate(content_hashes) if name in photos}


def _require_room(needed: int, limit_gb: float) -> None:
    root = photos_root()
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
    if used_bytes(root) + needed > limit_gb * GB:
        raise ResourceError(
            f"The cache of decoded photos has reached image_cache_gb={limit_gb:g}. "
            "Raise that, or run `czsl-bench cache clear`."
        )
    if needed + SPARE_BYTES > shutil.disk_usage(root).free:
        raise ResourceError(f"The disk of {root} is nearly full. Set CZSL_BENCH_CACHE to another.")
