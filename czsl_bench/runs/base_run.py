"""The run whose training a method shares, through `Needs.trained_as`."""

from dataclasses import fields, replace

from czsl_bench.errors import PluginError
from czsl_bench.registry import Registry
from czsl_bench.runs.code import code_hash
from czsl_bench.runs.plan import RunPlan
from czsl_bench.training.build import method_class

# The class that declares `trained_as` may change these, and must leave them alone in training.
_SCORING_MEMBERS = {"prepare", "score"}
_HARMLESS_MEMBERS = {"Config", "needs", "version", "held_bytes", "primitive_features"}


def base_plan(plan: RunPlan, registry: Registry) -> RunPlan | None:
    """Return the plan of the method that this one is trained as, with the same settings."""
    name, own = plan.needs.trained_as, plan.method_class
    if name is None:
        return None
    entry = registry.get("methods", name)
    base = method_class(entry)
    if not issubclass(own, base):
        raise PluginError(f"It is trained as {name!r}, and is no subclass of it. Make it one.")
    if changed := _changes_to_training(own, base):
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


def _changes_to_training(own: type, base: type) -> list[str]:
    """Name the members of `base` that `own` overrides, and that could take part in training."""
    between = [cls for cls in own.__mro__ if cls not in base.__mro__]
    declaring = next((cls for cls in between if "needs" in vars(cls)), None)
    changed = []
    for cls in between:
        allowed = _HARMLESS_MEMBERS | (_SCORING_MEMBERS if cls is declaring else set())
        overridden = (name for name in vars(cls) if hasattr(base, name) and name not in allowed)
        changed += [name for name in overridden if name == "__init__" or not name.startswith("_")]
    return changed
