import open_clip
import pytest
import torch

from czsl_bench.backbones import openai_weights, tiny


@pytest.fixture
def model(monkeypatch):
    """A tiny CLIP with QuickGELU, which open_clip knows as small-quickgelu."""
    for name, quick, layers in (
        ("small", False, 8),
        ("small-quickgelu", True, 8),
        ("less", True, 2),
    ):
        towers = {"vision_cfg": tiny._IMAGE | {"layers": layers}, "text_cfg": tiny._TEXT}
        config = {"embed_dim": 40, "quick_gelu": quick, **towers}
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, config)
    torch.manual_seed(1)
    return tiny.tiny_clip_model().half().float().eval()


@pytest.fixture
def as_openais():
    """Write into a layer the weights by which OpenAI's ViT-B/32 is recognised."""

    def write(layer):
        sample = [float(number) for number in openai_weights.SAMPLES["clip-vit-b32"].split()]
        layer.data[0, :16] = torch.tensor(sample).half()

    return write
