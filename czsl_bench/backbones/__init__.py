"""Pretrained models as towers. Only this package knows the internals of open_clip and timm."""
