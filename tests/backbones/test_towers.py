from types import SimpleNamespace

import open_clip
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from czsl_bench.backbones import tiny
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.prompts import join
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import ConfigError, DataError, WeightsError
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.method import cosine
from czsl_bench.methods.parts.prompts import WrittenPrompts
from czsl_bench.runtime.hardware import Compute

TINY = {"tiny-clip": tiny.tiny_clip_model, "tiny-siglip": tiny.tiny_siglip_model}
PROMPTS = ["a photo of red car", "a photo of red sports car", "a photo of red car", "wet", "a cat"]


def as_pixels(photo, backbone):
    transform = ImageTransform(backbone.image.preprocessing)
    return transform.normalise(pil_to_tensor(transform.fixed_steps(photo)))[None]


@pytest.mark.parametrize("name", TINY)
def test_towers_match_the_models_own_encoders(name):
    backbone = load_backbone(name)
    torch.manual_seed(0)
    model = TINY[name]().eval()
    pixels, bodies = torch.randn(3, 3, 32, 32), backbone.text.pieces(PROMPTS)
    ids, _ = backbone.text.frame(bodies)
    ids = torch.nn.functional.pad(ids, (0, backbone.text.context_length - ids.shape[1]))
    torch.testing.assert_close(backbone.image(pixels), model.encode_image(pixels))
    torch.testing.assert_close(backbone.text(bodies), model.encode_text(ids))


@pytest.mark.slow
def test_openai_architectures_use_quick_gelu_and_are_marked_when_random():
    backbone = load_backbone(BackboneConfig("clip-vit-b32", random_weights=True))
    blocks = [*backbone.image.blocks, *backbone.text.blocks]
    assert [type(block.activation).__name__ for block in blocks] == ["QuickGELU"] * 24
    assert not backbone.pretrained


@pytest.mark.slow
@pytest.mark.pretrained
def test_openais_vit_b32_matches_open_clips_own_forward_pass():
    try:
        backbone = load_backbone("clip-vit-b32")
    except WeightsError as error:
        pytest.skip(str(error))
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    photo = Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB")
    pixels = as_pixels(photo, backbone)
    torch.testing.assert_close(pixels[0], preprocess(photo), atol=1e-6, rtol=0)
    with torch.no_grad():
        expected, _ = model.eval().get_logits(pixels, open_clip.tokenize(PROMPTS))
        cosines = cosine(backbone.image(pixels), backbone.text(backbone.text.pieces(PROMPTS)))
    torch.testing.assert_close(backbone.logit_scale * cosines, expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["siglip-b16", "siglip2-b16"])
def test_siglip_matches_transformers(name):
    transformers = pytest.importorskip("transformers")
    repository = f"google/{name.removesuffix('-b16')}-base-patch16-224"
    try:
        backbone = load_backbone(name)
        reference = transformers.SiglipModel.from_pretrained(repository).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
    except (WeightsError, OSError) as error:
        pytest.skip(f"The weights of {name} can't be had: {error}")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=hf_hub_download(repository, "tokenizer.json"),
        pad_token={"siglip-b16": "</s>", "siglip2-b16": "<pad>"}[name],
    )
    ids = tokenizer(PROMPTS, padding="max_length", max_length=64, return_tensors="pt").input_ids
    # A prompt that is joined from labels has the tokens of the lower-case sentence.
    labels = SimpleNamespace(attrs=["Red"], objs=["Sports.Car"])
    joined = WrittenPrompts(backbone.text, labels).pairs(torch.zeros(1, 2, dtype=torch.long))
    assert torch.equal(backbone.text.frame(joined)[0][0], ids[1])
    photo = Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB")
    pixels = as_pixels(photo, backbone)
    stock_pixels = processor(photo, return_tensors="pt").pixel_values
    torch.testing.assert_close(pixels, stock_pixels, atol=0.02, rtol=0)  # two grey levels
    with torch.no_grad():
        expected = reference(input_ids=ids, pixel_values=pixels)
        image, text = backbone.image(pixels), backbone.text(backbone.text.pieces(PROMPTS))
    unit = torch.nn.functional.normalize
    torch.testing.assert_close(unit(image), expected.image_embeds, atol=1e-5, rtol=0)
    torch.testing.assert_close(unit(text), expected.text_embeds, atol=1e-5, rtol=0)
    assert backbone.logit_scale == pytest.approx(reference.logit_scale.exp().item())


def plain_features(text, bodies, table, adapter, updates):
    """Every position of every prompt through every block, in one piece."""
    ids, pooled_at = text.frame(bodies)
    rows = torch.arange(len(ids))
    x = text.embed(table[ids])
    for index, block in enumerate(text.blocks):
        for site in ("attend", "feed"):
            x = x + adapter(index, site, getattr(block, site)(x))
            if (index, site) in updates:
                delta = updates[index, site](x[rows, pooled_at])
                x = x.index_put((rows, pooled_at), delta, accumulate=True)
    return text.pool(x[rows, pooled_at])


@pytest.mark.slow
@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize("memory", [2**30, 2**20], ids=["whole", "chunked"])
@pytest.mark.parametrize("name", TINY)
def test_text_shortcuts_give_the_plain_features_and_gradients(name, memory, shortcuts):
    text = load_backbone(name, Compute(memory=memory)).text
    text.shortcuts = shortcuts
    bodies = text.pieces(PROMPTS)
    torch.manual_seed(0)
    table = text.token_embedding.weight.clone().requires_grad_()
    gain, mixer = torch.randn(32, requires_grad=True), torch.randn(5, 5, requires_grad=True)
    halves = [(5, "feed"), (6, "attend"), (7, "attend"), (7, "feed")]
    updates = dict.fromkeys(halves, lambda pooled: 0.1 * mixer @ pooled)

    def adapter(index, site, h):
        return h + 0.1 * gain * h.tanh()

    fast = text(bodies, table, adapter=adapter, updates=updates)
    plain = plain_features(text, bodies, table, adapter, updates)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    probe, words = torch.randn_like(fast), bodies[bodies >= 0]
    got, expected = (torch.autograd.grad(x, [table, gain, mixer], probe) for x in (fast, plain))
    torch.testing.assert_close(got[0][words], expected[0][words], atol=1e-2, rtol=1e-3)
    torch.testing.assert_close(got[1:], expected[1:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", TINY)
def test_token_states_read_out_as_the_features(name):
    text = load_backbone(name).text
    bodies = text.pieces(PROMPTS)
    pooled_at = text.frame(bodies)[1]
    states = text.states(bodies, keep=torch.arange(text.context_length))
    torch.testing.assert_close(text.pool(states[torch.arange(5), pooled_at]), text(bodies))


def test_joined_names_are_tokenised_like_the_sentence():
    text = load_backbone("tiny-clip").text
    names = text.pieces(["Faux.Leather", "wet"]), text.pieces(["car", "traffic_light"])
    sentences = text.pieces(["a photo of faux leather car", "a photo of wet traffic light"])
    assert torch.equal(join(text.pieces(["a photo of"]), *names), sentences)


def test_a_non_causal_tower_refuses_a_short_context():
    with pytest.raises(ConfigError, match="exactly 24 positions"):
        load_backbone("tiny-siglip").text.embed(torch.zeros(1, 8, 32))


def test_a_prompt_that_overflows_is_refused_and_not_cut():
    text = load_backbone("tiny-clip").text
    with pytest.raises(DataError, match="Shorten the longest names, such as 'word word "):
        text(text.pieces(["cat", "word " * 30]))


@pytest.mark.parametrize("name", TINY)
def test_image_size_resamples_the_positions(name):
    image = load_backbone(BackboneConfig(name, image_size=48)).image
    assert image.trunk(torch.zeros(1, 3, 48, 48), 2).shape == (1, image.num_tokens, 48)
    assert image.grid == 6
    with pytest.raises(ConfigError, match="multiple of 8, as 48"):
        load_backbone(BackboneConfig(name, image_size=50))


def test_interpolation_replaces_the_backbones_own():
    photo = Image.effect_mandelbrot((90, 90), (-2, -1, 1, 1), 50).convert("RGB")
    own = load_backbone("tiny-clip")
    bilinear = load_backbone(BackboneConfig("tiny-clip", interpolation="bilinear"))
    by_hand = photo.resize((32, 32), Image.Resampling.BILINEAR)
    assert torch.equal(as_pixels(photo, bilinear), as_pixels(by_hand, own))
    assert not torch.equal(as_pixels(photo, bilinear), as_pixels(photo, own))
    assert bilinear.image.fingerprint() != own.image.fingerprint()
    with pytest.raises(ConfigError, match="bicubic, bilinear"):
        BackboneConfig(interpolation="linear")


def test_openai_weights_without_quick_gelu_are_refused():
    with pytest.raises(ConfigError, match="ViT-B-32-quickgelu:openai"):
        load_backbone("open_clip:ViT-B-32:openai")
