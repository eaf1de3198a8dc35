"""Troika's disentangler, which reads one kind of primitive from an image's feature."""

from torch import nn

from czsl_bench.api import Batch, ConfigError, Method


def disentangler(width: int, dropout: float, out_width: int | None = None) -> nn.Sequential:
    linear = nn.Linear(width, out_width or width, bias=False)  # BatchNorm would cancel a bias
    return nn.Sequential(
        linear, nn.BatchNorm1d(linear.out_features), nn.ReLU(), nn.Dropout(dropout)
    )


def require_two_images(method: Method, batch: Batch) -> None:
    if len(batch.images) < 2 and any(
        isinstance(layer, nn.BatchNorm1d) and layer.training for layer in method.modules()
    ):
        raise ConfigError(
            f"{type(method).__name__}'s BatchNorm can't train on one image. "
            "Set train.batch_size to 2 or more."
        )
