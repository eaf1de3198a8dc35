"""The input path against the plain one, which decodes and transforms each photo in each epoch."""

from argparse import Namespace
from collections import deque

import open_clip
import torch
from measuring import print_row, seconds_of
from photos import write_photos
from PIL import Image
from torch import Tensor
from torchvision import transforms as T

from czsl_bench.backbones.image import Preprocessing
from czsl_bench.config import Config
from czsl_bench.data.layout import Split
from czsl_bench.loading.images import Photos, Request
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.runtime.distributed import SINGLE_PROCESS

_PHOTOS, _BATCH = 256, 64
_IMAGES = Preprocessing(224, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
_BICUBIC = T.InterpolationMode.BICUBIC
_PLAIN = {
    "perspective": [
        T.Resize(224, _BICUBIC),
        T.CenterCrop(224),
        T.RandomHorizontalFlip(),
        T.RandomPerspective(),
        T.RandomRotation(5),
    ],
    "crop": [T.RandomResizedCrop(224, interpolation=_BICUBIC), T.RandomHorizontalFlip()],
}


def augmented(options: Namespace) -> None:
    """Milliseconds an image after the first epoch: 640 × 480 photos, 224 pixels, no workers."""
    (folder := options.folder / "large").mkdir()
    no_labels = torch.empty(0, 2)
    split = Split("train", folder, write_photos(folder, _PHOTOS, (640, 480)), no_labels, no_labels)
    requests = [(range(i, i + _BATCH), i) for i in range(0, _PHOTOS, _BATCH)]
    pinned = torch.ones(_BATCH * 640 * 480 * 3, dtype=torch.uint8)
    _plain_epoch(split, "crop", requests)  # as a first epoch, it warms the file cache and torch
    print_row("", "plain", "CPU alone", "speed-up", "host's part", "smaller by")
    for name in _PLAIN:
        on_cpu, beside_device = (
            Photos(split, ImageTransform(_IMAGES, name), torch.device(device), workers=0)
            for device in ("cpu", "meta")
        )
        for photos in (on_cpu, beside_device):
            photos.fill_cache(Config.image_cache_gb, SINGLE_PROCESS)
            photos.host_batch(requests[0])
        seconds = (
            seconds_of(_plain_epoch, split, name, requests),
            seconds_of(deque, on_cpu.batches(requests), 0),
            seconds_of(_host_epoch, beside_device, requests, pinned),
        )
        plain, cpu, host = (1000 * each / _PHOTOS for each in seconds)
        print_row(name, plain, cpu, plain / cpu, host, plain / host)


def _plain_epoch(split: Split, augmentation: str, requests: list[Request]) -> None:
    steps = T.Compose([*_PLAIN[augmentation], T.ToTensor(), T.Normalize(_IMAGES.mean, _IMAGES.std)])
    for indices, _ in requests:
        torch.stack([steps(Image.open(split.paths[i]).convert("RGB")) for i in indices])


def _host_epoch(photos: Photos, requests: list[Request], pinned: Tensor) -> None:
    """Pinning needs a GPU. Like torch's pinned memory, its stand-in is resident and reused."""
    for request in requests:
        pixels = photos.host_batch(request)["pixels"].flatten()
        pinned[: len(pixels)].copy_(pixels)
