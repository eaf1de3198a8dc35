"""A finished run's model, for use in Python."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.model import TrainedModel, choose_images, in_order
from czsl_bench.analysis.predict import predictions_of
from czsl_bench.config import Overrides, require
from czsl_bench.data.layout import Split
from czsl_bench.data.limits import check_open_world
from czsl_bench.data.photos import as_shown
from czsl_bench.errors import ConfigError, ScoreError, did_you_mean
from czsl_bench.hooks import MethodSpec
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.registry import Registry
from czsl_bench.training.scorer import Setting

Photo = str | Path | Image.Image
Images = Photo | Tensor | Iterable[Photo | Tensor]


def load(
    run: str | Path,
    *,
    world: str | None = None,
    overrides: Overrides = (),
    method: type | MethodSpec | None = None,
    registry: Registry | None = None,
) -> "Predictor":
    """Return a finished run's model. It needs the run's folder and backbone, and not the dataset.

    `method` is the class or spec of a run whose method is not installed as a plugin.
    """
    if method is not None:
        _, registry = (registry or Registry()).with_methods(method)
    finished = FinishedRun.open(run, Places(registry=registry))
    return Predictor(TrainedModel(finished, finished.world(world), overrides))


class Predictor:
    """A finished run's model, for new photos. `load` returns it.

    An image is the path of a photo or a folder, a PIL image, or a tensor [3, H, W]: uint8 for a
    photo, and floats for what `transform` returns. A batch of tensors may come stacked.
    """

    def __init__(self, model: TrainedModel) -> None:
        self._model = model
        self.module = model.method  # the `Method`, in evaluation mode
        self.attrs, self.objs = model.dataset.attrs, model.dataset.objs
        self.seen = model.seen  # [P]: which of `pairs` occur in training
        self.bias = model.run.bias(model.setting.world)  # validation's, for the unseen pairs

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """The world's pairs, as (attribute, object)."""
        return [(self.attrs[attr], self.objs[obj]) for attr, obj in self._model.pairs.tolist()]

    def transform(self, image: Image.Image) -> Tensor:
        """Resize and normalise a photo as the run did: [3, S, S]."""
        steps = ImageTransform(self.module.backbone.image.preprocessing)
        return steps.normalise(pil_to_tensor(steps.fixed_steps(as_shown(image))))

    def predict(self, images: Photo | Iterable[Photo], top: int = 3) -> list[dict[str, Any]]:
        """Return the `top` pairs of each photo, as `czsl_bench.predict` does.

        The `image` of a PIL image is None.
        """
        require(top >= 1, "top", top, "1 or more")
        if not (given := _listed(images)):
            return []
        with self._as_split(given) as (split, temporary):
            found = predictions_of(self._model, split, top)
        return [
            {**each, "image": None} if Path(each["image"]).parent == temporary else each
            for each in found
        ]

    def features(self, images: Images) -> Any:
        """Return what the method's `encode` makes of the images, with a row for each, on the CPU.

        That is a tensor [N, E], or several tensors for a method that has branches.
        """
        with self._inputs(images) as inputs:
            return in_order(self._model.encodings(inputs))

    def scores(self, images: Images, pairs: Iterable[tuple[str, str]] | None = None) -> Tensor:
        """Return the scores [N, P] of `pairs`, by default `self.pairs`, with no bias and no mask.

        If a pair lies outside the run's world, all are scored as the open world's.
        """
        setting, columns = self._columns(pairs)
        with self._inputs(images) as inputs:
            batches = self._model.scorer.scores(inputs, setting)
            scores = in_order((rows, block.cpu()[:, columns]) for rows, block in batches)
        if not scores.isfinite().all():
            raise ScoreError("The model's scores are not finite. Try precision=float32.")
        return scores

    def _columns(self, pairs: Iterable[tuple[str, str]] | None) -> tuple[Setting, Tensor | slice]:
        """Return a world that has the pairs, and their columns in it.

        A method prepares a world's whole list, on which a pair's score may depend.
        """
        model = self._model
        if pairs is None:
            return model.setting, slice(None)
        wanted = torch.tensor([self._indices(pair) for pair in pairs], dtype=torch.long).view(-1, 2)
        column = torch.full(model.run.seen_grid.shape, -1)
        column[model.pairs.unbind(dim=1)] = torch.arange(len(model.pairs))
        if ((columns := column[wanted.unbind(dim=1)]) >= 0).all():
            return model.setting, columns
        check_open_world(len(self.attrs), len(self.objs), model.dataset.name)
        self.module.require_candidates(model.dataset.world_pairs("open"))
        attr_idx, obj_idx = wanted.unbind(dim=1)
        return Setting("open", model.setting.inference), attr_idx * len(self.objs) + obj_idx

    def _indices(self, pair: tuple[str, str]) -> tuple[int, int]:
        if isinstance(pair, str) or len(pair) != 2:
            raise ConfigError(f"{pair!r} is no pair. Give a list of pairs, as [{self.pairs[0]}].")
        for name, kind, known in zip(
            pair, ("attribute", "object"), (self.attrs, self.objs), strict=True
        ):
            if name not in known:
                raise ConfigError(
                    f"The model has no {kind} {name!r}.{did_you_mean(str(name), known)} For new "
                    "names, take it to their dataset with train.init_from=RUN train.epochs=0."
                )
        return self.attrs.index(pair[0]), self.objs.index(pair[1])

    @contextmanager
    def _inputs(self, images: Images) -> Iterator[Any]:
        if not (given := _listed(images)):
            raise ConfigError("No images were given. Give at least one.")
        if all(isinstance(each, Tensor) and each.is_floating_point() for each in given):
            yield _Pixels(self._model, given)
            return
        with self._as_split(given) as (split, _):
            yield self._model.inputs(split)

    @contextmanager
    def _as_split(self, images: Sequence[Any]) -> Iterator[tuple[Split, Path]]:
        """Yield photos as a split, and the folder that holds those which were no files."""
        with TemporaryDirectory() as folder:
            paths = [_as_file(each, Path(folder, f"{i}.png")) for i, each in enumerate(images)]
            yield choose_images(self._model.run, paths, None), Path(folder)


class _Pixels:
    """Images that are resized and normalised already, in the place of a split's `Inputs`."""

    def __init__(self, model: TrainedModel, images: Sequence[Tensor]) -> None:
        self.method, self.images = model.method, images
        if model.scorer.transductive or self.method.needs(self.method.config).views:
            raise ConfigError(
                "This method orders or crops the photos itself. Give paths, PIL images or uint8 "
                "tensors."
            )
        size = self.method.backbone.image.preprocessing.size
        advice = "Make each with model.transform(pil_image), or give uint8 tensors."
        for image in images:
            if image.shape != (3, size, size):
                raise ConfigError(
                    f"An image has shape {list(image.shape)}, not {[3, size, size]}. {advice}"
                )
        if all(image.min() >= 0 for image in images):  # normalising makes dark pixels negative
            raise ConfigError(f"The images have no value below 0, so are not normalised. {advice}")
        nothing = torch.empty(0, 2, dtype=torch.long)
        self.split = Split("images", Path(), ("",) * len(images), nothing, nothing)

    def batches(self, requests: Sequence[tuple[list[int], int]]) -> Iterator[Tensor]:
        backbone = self.method.backbone
        for rows, _ in requests:
            pixels = torch.stack([self.images[row] for row in rows]).to(self.method.device).float()
            with torch.no_grad(), backbone.compute.autocast():
                frozen = backbone.image.trunk(pixels, self.method.frozen_depth)
            yield frozen.float()


def _listed(images: Any) -> list[Any]:
    is_one = isinstance(images, Photo) or (isinstance(images, Tensor) and images.ndim < 4)
    return [images] if is_one else list(images)


def _as_file(image: Any, path: Path) -> str | Path:
    if isinstance(image, str | Path):
        return image
    if isinstance(image, Tensor) and image.dtype == torch.uint8:
        if image.ndim != 3 or len(image) not in (1, 3, 4):
            raise ConfigError(f"An image has shape {list(image.shape)}. Give it as [3, H, W].")
        image = to_pil_image(image)
    if not isinstance(image, Image.Image):
        raise ConfigError(
            f"Can't use a {type(image).__name__} here. Give paths or PIL images, or uint8 tensors."
        )
    as_shown(image).save(path, compress_level=0, exif=b"", icc_profile=None)
    return path
