"""The model that `czsl_bench.load` returns."""

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import czsl_bench
from czsl_bench.api import Method, cosine
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError


@pytest.fixture(scope="module")
def photos(toy_folder):
    return read_dataset(toy_folder).test.paths[:7]  # two batches


@pytest.fixture(scope="module")
def clip(runs):
    return czsl_bench.load(runs["clip"]["run_dir"], world="closed")


@pytest.mark.parametrize("method", ["dcda_prg", "compcos"])
def test_scores_are_those_of_predict_less_the_bias(runs, photos, method):
    model = czsl_bench.load(runs[method]["run_dir"], world="closed")
    biased = model.scores(photos) + model.bias * ~model.seen
    assert biased.shape == (7, len(model.pairs))
    for row, found in zip(biased, model.predict(photos, top=len(model.pairs)), strict=True):
        by_name = {(each["attr"], each["obj"]): each["score"] for each in found["top"]}
        assert row.tolist() == pytest.approx([by_name[pair] for pair in model.pairs], abs=1e-4)


def test_every_form_of_an_image_gives_the_same_scores(runs, photos):
    model = czsl_bench.load(runs["dcda_prg"]["run_dir"])
    opened, expected = [Image.open(path) for path in photos], model.scores(photos)
    pixels = torch.stack([model.transform(image) for image in opened])
    for images in (opened, pixels, list(pixels), torch.stack(list(map(pil_to_tensor, opened)))):
        torch.testing.assert_close(model.scores(images), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.scores(pixels[2]), expected[2:3], atol=1e-4, rtol=0)


def test_features_and_the_module_give_the_scores_of_any_pairs(clip, photos):
    outside = next((a, o) for a in clip.attrs for o in clip.objs if (a, o) not in clip.pairs)
    features, backbone = clip.features(photos), clip.module.backbone
    assert isinstance(clip.module, Method) and not clip.module.training
    assert features.shape == (7, backbone.image.feature_width)
    for pairs in ([clip.pairs[4], clip.pairs[1], clip.pairs[4]], [clip.pairs[2], outside]):
        prompts = backbone.text.pieces([f"a photo of {attr} {obj}" for attr, obj in pairs])
        expected = backbone.logit_scale * cosine(features, backbone.text(prompts))
        torch.testing.assert_close(clip.scores(photos, pairs), expected, atol=1e-4, rtol=0)


def test_a_transductive_models_rows_keep_the_callers_order(toy_folder, photos, tmp_path):
    class Adapts(Method):
        @classmethod
        def needs(cls, config):
            return czsl_bench.api.Needs(transductive=True)

        def prepare(self, pairs):
            return torch.eye(len(pairs), self.backbone.image.feature_width)

    options = {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path}
    (record,) = czsl_bench.run(Adapts, toy_folder, overrides=["precision=float32"], **options)
    model = czsl_bench.load(record["run_dir"], method=Adapts)
    pixels = torch.stack([model.transform(Image.open(path)) for path in photos])
    torch.testing.assert_close(model.features(photos), model.module.backbone.image(pixels))
    with pytest.raises(ConfigError, match="Give paths"):
        model.scores(pixels)


def test_mistakes_are_named(clip, photos):
    photo = Image.open(photos[0])
    for images, pairs, message in [
        (photos, [("wett", "cat")], "no attribute 'wett'. Did you mean 'wet'"),
        (photos, ("wet", "cat"), "Give a list of pairs"),
        (to_tensor(photo.resize((32, 32))), None, "not normalised"),
        (torch.randn(2, 3, 16, 16), None, r"not \[3, 32, 32\]"),
        (pil_to_tensor(photo).movedim(0, -1), None, r"as \[3, H, W\]"),
        ([], None, "No images"),
    ]:
        with pytest.raises(ConfigError, match=message):
            clip.scores(images, pairs)
