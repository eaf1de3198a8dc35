"""Registers the plugin's method and dataset. Their modules are imported on first use."""

from czsl_bench.api import DatasetSpec, MethodSpec, hookimpl

RECIPE = {"defaults": {"train": {"epochs": 30, "lr": 3e-3, "batch_size": 32, "validate_every": 3}}}


@hookimpl
def czsl_methods() -> list[MethodSpec]:
    summary = "A classifier for attributes and one for objects, on frozen features"
    return [MethodSpec("probes", "czsl_probes.method:Probes", summary, RECIPE)]


@hookimpl
def czsl_datasets() -> list[DatasetSpec]:
    summary = "Coloured polygons, drawn on first use"
    defaults = {"backbone": {"name": "siglip-b16", "image_size": 128}}
    return [DatasetSpec("polygons", "czsl_probes.polygons:prepare", summary, defaults=defaults)]
