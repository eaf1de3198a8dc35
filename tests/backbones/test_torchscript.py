"""OpenAI's own files are TorchScript archives."""

import pickle
import zipfile

import open_clip
import pytest
import torch
from torch import nn

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.errors import ConfigError, WeightsError

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class Holder(nn.Module):
    def forward(self, x):
        return x


def scripted(weights, file):
    root = Holder()
    for name, tensor in weights.items():
        *path, last = name.split(".")
        holder = root
        for step in path:
            if not hasattr(holder, step):
                holder.add_module(step, Holder())
            holder = getattr(holder, step)
        holder.register_buffer(last, tensor)
    torch.jit.trace(root, torch.zeros(1)).save(file)
    return file


@pytest.fixture
def archive(model, tmp_path):
    """The model's weights in half precision, with the extra tensors that OpenAI's files have."""
    weights = {name: x.half() for name, x in model.state_dict().items()}
    extra = {
        name: torch.tensor(32) for name in ("input_resolution", "context_length", "vocab_size")
    }
    return scripted(weights | extra, tmp_path / "ViT.pt")


def test_the_archive_of_another_model_is_not_taken_for_openais(model, tmp_path):
    path = scripted(model.state_dict(), tmp_path / "exported.pt")
    with pytest.raises(ConfigError, match="does not say which model it is"):
        load_backbone(str(path))
    activation = load_backbone(f"open_clip:small:{path}").image.blocks[0].activation
    assert isinstance(activation, nn.GELU)


@pytest.mark.parametrize("form", ["open_clip:small-quickgelu:", ""])
def test_an_archive_loads_without_torchscript(model, archive, form, monkeypatch, caplog):
    monkeypatch.setattr(torch.jit, "load", None)
    backbone, pixels = load_backbone(f"{form}{archive}"), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(backbone.image(pixels), model.encode_image(pixels))
    expected = model.encode_text(open_clip.tokenize(["wet cat"], 24))
    torch.testing.assert_close(backbone.text(backbone.text.pieces(["wet cat"])), expected)
    assert backbone.image.preprocessing.mean == open_clip.OPENAI_DATASET_MEAN
    assert backbone.pretrained
    assert "random" not in caplog.text


@pytest.mark.parametrize(("name", "message"), [("small", "small-quickgelu"), ("less", "don't fit")])
def test_another_architecture_is_refused(archive, name, message):
    with pytest.raises(ConfigError, match=message):
        load_backbone(f"open_clip:{name}:{archive}")


def test_a_function_in_the_archive_is_refused_and_not_called(model, tmp_path, capsys):
    class Prints:
        def __reduce__(self):
            return print, ("called",)

    with zipfile.ZipFile(tmp_path / "odd.pt", "w") as archive:
        archive.writestr("odd/data.pkl", pickle.dumps(Prints()))
        archive.writestr("odd/constants.pkl", pickle.dumps(()))
    with pytest.raises(WeightsError, match=r"holds builtins\.print"):
        load_backbone(f"open_clip:small-quickgelu:{tmp_path / 'odd.pt'}")
    assert "called" not in capsys.readouterr().out
