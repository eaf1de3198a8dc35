import pytest
import torch

from czsl_bench.config import parse_overrides, parse_seeds
from czsl_bench.errors import ConfigError
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry, list_available
from czsl_bench.runtime import hardware
from czsl_bench.training.build import method_class

BENCHMARKS = ("mit-states", "ut-zappos", "cgqa")


@pytest.fixture(scope="module")
def recipe():
    registry = Registry()

    def resolve(method, dataset=None, *overrides):
        entry = registry.get("methods", method)
        card = registry.get("datasets", dataset).spec if dataset else None
        return resolve_recipe(
            registry, entry, method_class(entry).Config, card, parse_overrides(overrides)
        )

    return resolve


@pytest.mark.parametrize(
    ("method", "dataset", "backbone", "lr", "decay", "batch", "epochs"),
    [
        ("csp", "mit-states", "clip-vit-l14", 5e-5, 1e-5, (64, 2), 20),
        ("csp", "ut-zappos", "clip-vit-l14", 5e-4, 1e-5, (64, 2), 20),
        ("csp", "cgqa", "clip-vit-l14", 5e-5, 5e-5, (64, 2), 20),
        ("dcda_prg", "mit-states", "clip-vit-l14", 5e-5, 5e-5, (32, 1), 40),
        ("dcda_rd", "ut-zappos", "clip-vit-l14", 5e-5, 5e-5, (32, 1), 40),
        ("dcda_prg_n", "cgqa", "clip-vit-b32", 1e-5, 5e-5, (16, 1), 40),
    ],
)
def test_the_papers_recipes(recipe, method, dataset, backbone, lr, decay, batch, epochs):
    config = recipe(method, dataset).config
    train = config.train
    assert (config.backbone.name, config.eval.feasibility) == (backbone, "glove")
    assert (train.lr, train.weight_decay, train.epochs, train.augment) == (lr, decay, epochs, True)
    assert (train.batch_size, train.accumulate) == batch


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [m["name"] for m in list_available("methods") if m["plugin"] == "builtin-methods"]
)
def test_every_built_in_method_that_trains_has_a_recipe_for_each_dataset(recipe, method):
    general = recipe(method)
    assert (general.name, general.changes) == ("general", {})
    for dataset in (*BENCHMARKS, "demo", "set-cards"):
        assert recipe(method, dataset).name == (
            dataset if general.config.train.epochs or dataset in BENCHMARKS else "general"
        )


def test_an_image_size_stays_with_the_backbone_that_it_was_stated_for(recipe):
    assert recipe("csp", "set-cards").config.backbone.image_size == 128
    assert recipe("csp", "set-cards", "backbone.name=siglip-b16").config.backbone.image_size == 128
    assert (
        recipe("csp", "set-cards", "backbone.name=clip-vit-l14").config.backbone.image_size is None
    )


def test_only_overrides_that_change_something_count_as_changes(recipe):
    changes = recipe("csp", "cgqa", "train.lr=5e-5", "train.augment=false").changes
    assert changes == {"train.augment": False}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean 'train.epochs'"),
        ("lr=0.1", "Did you mean 'train.lr'"),
        ("method.dropuot=0", "Did you mean 'method.dropout'"),
        ("train.epochs=many", "wrong type"),
        ("train.epochs=1.5", "wrong type"),
        ("train.epochs=-1", "0 or more"),
        ("train.lr=nan", "0 or more"),
        ("train.batch_size=0", "1 or more"),
        ("method.dropout=1", "below 1"),
        ("precision=half", "one of: auto, float32"),
        ("backbone.name=sigilp", "Did you mean 'siglip-b16'"),
        ("train.lr=[1", "Can't read"),
        ("train.lr=${x}", "Give a plain value"),
        ("train.lr", "Write an override as"),
        ("train=3", "Unknown key"),
        ("train.lr={a: 1}", "Unknown key"),
    ],
)
def test_a_bad_override_names_its_cause(recipe, override, message):
    with pytest.raises(ConfigError, match=message):
        recipe("csp", "demo", override)


@pytest.mark.parametrize(("native", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpu_gets_bfloat16_only_if_it_has_the_instructions(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert hardware.choose_compute("cpu").precision == precision


@pytest.mark.parametrize(("major", "precision"), [(7, "float16"), (8, "bfloat16")])
def test_a_gpu_is_preferred_and_gets_its_fastest_precision(monkeypatch, major, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    compute = hardware.choose_compute(memory_gb=1)
    assert (compute.device.type, compute.precision) == ("cuda", precision)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(ConfigError, match="not available"):
        hardware.choose_compute("cuda:99")


def test_a_seed_that_is_spelled_in_two_ways_counts_once():
    assert parse_seeds("0,00,1") == parse_seeds([0, "0", 1]) == [0, 1]
