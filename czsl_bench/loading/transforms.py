"""What is done to a photo on the CPU, and the normalisation that follows on the device."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from czsl_bench.backbones.image import Preprocessing
from czsl_bench.runtime.hardware import to_device

DISTORTION, DEGREES = 0.5, 5  # of the "perspective" augmentation


class ImageTransform:
    """The backbone's preprocessing, with one of the papers' augmentations and extra views."""

    def __init__(
        self, images: Preprocessing, augmentation: str | None = None, views: int = 0
    ) -> None:
        from torchvision import transforms as T  # slow to import, and a finished run needs none

        self.images, self.augmentation, self.views = images, augmentation, views
        mode = T.InterpolationMode(images.interpolation)
        side = round(images.size / images.crop_ratio)
        fit = [T.Resize((side, side) if images.squash else side, mode), T.CenterCrop(images.size)]
        # A random crop may lie anywhere in the photo, so nothing can be cut off in advance.
        self.needs_whole_photo = augmentation == "crop" or views > 0
        self.fixed_steps = T.Compose([] if self.needs_whole_photo else fit)

        steps = fit if self.needs_whole_photo else []
        if augmentation == "perspective":
            warps = [T.RandomPerspective(DISTORTION), T.RandomRotation(DEGREES)]
            steps = [*steps, T.RandomHorizontalFlip(), *warps]
        elif augmentation == "crop":
            steps = [T.RandomResizedCrop(images.size, interpolation=mode), T.RandomHorizontalFlip()]
        self._later_steps = T.Compose(steps)
        mixed = T.AugMix(severity=2, all_ops=False)  # at 1, torchvision never turns or shifts
        self._view = T.Compose([T.RandomResizedCrop(images.size), T.RandomHorizontalFlip(), mixed])

    def finish(self, fixed: np.ndarray) -> np.ndarray:
        """Turn what `fixed_steps` gave into uint8 pixels [S, S, 3], or [1 + views, S, S, 3]."""
        if not self._later_steps.transforms:
            return fixed
        image = Image.fromarray(fixed)
        first = np.asarray(self._later_steps(image))
        views = [np.asarray(self._view(image)) for _ in range(self.views)]
        return np.stack([first, *views]) if views else first

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn levels [..., 3, S, S] from 0 to 255 into the tower's input, on their device."""
        # A GPU divides by a plain number through its reciprocal, which rounds differently.
        constants = torch.tensor([(255.0,) * 3, self.images.mean, self.images.std])
        white, mean, std = to_device(constants[..., None, None], pixels.device)
        levels = pixels.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        return levels.div_(white).sub_(mean).div_(std)
