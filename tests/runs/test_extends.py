"""Building on another method, and running a class that is not installed."""

from dataclasses import dataclass

import pytest
from checks.specimens import Sound

from czsl_bench.api import MethodSpec
from czsl_bench.errors import ConfigError, PluginError
from czsl_bench.methods.dcda.method import DCDA
from czsl_bench.methods.troika.method import Troika
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry


class MyTroika(Troika):
    pass


class MyDCDA(DCDA):
    pass


def recipe(*methods, dataset="ut-zappos"):
    (name, *_), registry = Registry().with_methods(methods)
    entry, card = registry.get("methods", name), registry.get("datasets", dataset).spec
    return resolve_recipe(registry, entry, entry.load(entry.spec.method).Config, card, {})


@pytest.mark.parametrize("dataset", ["ut-zappos", "ut-zappos-rebuilt", "demo"])
@pytest.mark.parametrize(
    ("method", "parent"), [(MyTroika, "troika"), (Troika, "troika"), (MyDCDA, "dcda_prg")]
)
def test_a_subclass_takes_its_parents_recipes(method, parent, dataset):
    assert recipe(method, dataset=dataset) == recipe(parent, dataset=dataset)


def test_an_own_recipe_goes_over_the_extended_one():
    own = {"defaults": {"train": {"lr": 0.123}}}
    train = recipe(MethodSpec("mine", MyTroika, recipe=own, extends="troika")).config.train
    assert (train.lr, train.batch_size, train.epochs) == (0.123, 128, 15)
    alone = recipe(MethodSpec("mine", MyTroika, recipe=own)).config.train
    assert (alone.lr, alone.batch_size, alone.epochs) == (0.123, 32, 5)


def test_a_subclass_need_not_have_its_parents_keys():
    class Fewer(Troika):
        @dataclass
        class Config:
            primitive_weight: float = 7.0

    config = recipe(Fewer, dataset="cgqa").config
    assert (config.method.primitive_weight, config.train.batch_size) == (0.1, 16)


def test_a_missing_parent_and_a_circle_are_named():
    with pytest.raises(PluginError, match="Did you mean 'troika'"):
        recipe(MethodSpec("mine", MyTroika, extends="troyka"))
    with pytest.raises(PluginError, match="in a circle"):
        recipe(MethodSpec("a", Sound, extends="b"), MethodSpec("b", Sound, extends="a"))


@pytest.mark.slow
def test_classes_specs_and_names_run_together(run):
    records = run([Sound, MethodSpec("named", Sound), "clip", Sound], worlds="closed")
    assert [record["method"] for record in records] == ["Sound", "named", "clip"]
    assert records[0]["worlds"] == records[1]["worlds"]
    with pytest.raises(PluginError, match="registered twice"):
        run([MethodSpec("csp", Sound)])
    with pytest.raises(ConfigError, match="Install your plugin"):
        run([Sound], launcher="local")
    with pytest.raises(ConfigError, match="instance of int is no method"):
        run([3])
