"""The two augmentations, with their random draws on the CPU and their pixel work on the device.

Each draws the same numbers, in the same order, as the torchvision transforms of `ImageTransform`.
An image is therefore augmented alike on any device. Levels are rounded differently, and so are a
few positions, at which a warp takes the neighbouring pixel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import transforms as T
from torchvision.transforms.v2 import functional as TF

from czsl_bench.backbones.image import Preprocessing
from czsl_bench.loading.photo_cache import pack, unpack
from czsl_bench.loading.transforms import DEGREES, DISTORTION


def _coin() -> bool:
    return torch.rand(1).item() < 0.5


def _flipped(pixels: Tensor, flips: Tensor) -> Tensor:
    return torch.where(flips[:, None, None, None], TF.horizontal_flip(pixels), pixels)


class Perspective:
    """A flip, a random perspective for half of the images, and a small rotation."""

    def __init__(self, images: Preprocessing) -> None:
        self.size, last = images.size, images.size - 1
        self.corners = [[0, 0], [last, 0], [last, last], [0, last]]

    def draw(self, image: np.ndarray) -> tuple[Any, ...]:
        flip, moved_corners = _coin(), self.corners
        if _coin():
            _, moved_corners = T.RandomPerspective.get_params(self.size, self.size, DISTORTION)
        return image, flip, moved_corners, T.RandomRotation.get_params([-DEGREES, DEGREES])

    def collate(self, drawn: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
        """Return the batch, with the matrices that map an output pixel to its source."""
        from kornia.geometry import transform

        images, flips, moved_corners, angles = zip(*drawn, strict=True)
        # Pillow puts a pixel's centre at 0.5, and kornia puts the outer centres at -1 and 1.
        points = torch.tensor([moved_corners, [self.corners] * len(drawn)], dtype=torch.float64)
        moved, unmoved = (2 * points - 1) / (self.size - 1) - 1
        centres = torch.zeros(len(drawn), 2)
        rotations = transform.get_rotation_matrix2d(centres, -torch.tensor(angles), centres + 1)
        return {
            "pixels": torch.from_numpy(np.stack(images)),
            "flips": torch.tensor(flips),
            "perspectives": transform.get_perspective_transform(moved, unmoved).float(),
            "rotations": torch.cat([rotations, torch.eye(3)[2].expand(len(drawn), 1, 3)], dim=1),
        }

    def apply(self, batch: dict[str, Any]) -> Tensor:
        pixels = _flipped(batch["pixels"].movedim(-1, 1), batch["flips"]).float()
        warped = self._warp(pixels, batch["perspectives"], "bilinear", "border")
        inside = self._warp(torch.ones_like(pixels[:, :1]), batch["perspectives"], "nearest")
        levels = (warped * inside + 1e-2).floor()  # Pillow rounds down
        return self._warp(levels, batch["rotations"], "nearest")

    def _warp(self, pixels: Tensor, matrices: Tensor, mode: str, padding: str = "zeros") -> Tensor:
        from kornia.geometry.transform import homography_warp

        size = self.size, self.size
        return homography_warp(pixels, matrices, size, mode, padding, align_corners=True)


class Crop:
    """A random crop, resized, and a flip. The crops differ in size, so each is resized alone."""

    def __init__(self, images: Preprocessing) -> None:
        self.size, self.mode = images.size, T.InterpolationMode(images.interpolation)
        self.stock = T.RandomResizedCrop(images.size)

    def draw(self, photo: np.ndarray) -> tuple[Any, ...]:
        shape_only = torch.empty(()).expand(1, *photo.shape[:2])
        box = self.stock.get_params(shape_only, self.stock.scale, self.stock.ratio)
        top, left, height, width = box
        return photo[top : top + height, left : left + width], _coin()

    def collate(self, drawn: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
        crops, flips = zip(*drawn, strict=True)
        pixels, shapes = pack(crops)
        return {"pixels": pixels, "shapes": shapes.tolist(), "flips": torch.tensor(flips)}

    def apply(self, batch: dict[str, Any]) -> Tensor:
        crops, size = unpack(batch["pixels"], batch["shapes"]), [self.size] * 2
        resized = [TF.resize(crop.movedim(-1, 0), size, self.mode) for crop in crops]
        return _flipped(torch.stack(resized), batch["flips"])


ON_DEVICE: dict[str | None, type[Perspective | Crop]] = {"perspective": Perspective, "crop": Crop}
