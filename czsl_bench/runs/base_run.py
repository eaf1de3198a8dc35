"""The run whose training a method shares, through `Needs.trained_as`."""

from dataclasses import fields, replace

from czsl_bench.errors import PluginError
from czsl_bench.registry import Registry
from czsl_bench.runs.code import code_hash
from czsl_bench.runs.plan import RunPlan
from czsl_bench.training.build import method_class

_TRAINING_MEMBERS = ("__init__", "loss", "prepare_seen", "param_groups", "end_step", "end_epoch")


def base_plan(plan: RunPlan, registry: Registry) -> RunPlan | None:
    """Return the plan of the method that this one is trained as, with the same settings."""
    name, own = plan.needs.trained_as, plan.method_class
    if name is None:
        return None
    entry = registry.get("methods", name)
    base = method_class(entry)
    if changed := [m for m in _TRAINING_MEMBERS if getattr(own, m) is not getattr(base, m)]:
        raise PluginError(
            f"It is trained as {name!r}, so its own `{changed[0]}` would have no effect. "
            "Make `needs` return trained_as=None, or name a method that has that change."
        )
    settings = {each.name: getattr(plan.config.method, each.name) for each in fields(base.Config)}
    recipe = replace(plan.recipe, config=replace(plan.config, method=base.Config(**settings)))
    plugins = [entry, *plan.plugins[1:]]
    return replace(
        plan,
        method=entry,
        method_class=base,
        recipe=recipe,
        plugins=plugins,
        code_hash=code_hash(base, plugins),
    )
