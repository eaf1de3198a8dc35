"""Builds a registered method for a dataset, and holds it to the interface."""

import dataclasses
import inspect
from typing import Any

import torch
from omegaconf.errors import OmegaConfBaseException
from torch import Tensor

from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import known_keys
from czsl_bench.data.layout import Dataset
from czsl_bench.errors import PluginError
from czsl_bench.method import Method
from czsl_bench.registry import Entry
from czsl_bench.runtime.seeds import derived_seed, seed_everything
from czsl_bench.task import Needs, Task

_SIGNATURES = {
    "prepare": 1,
    "encode": 1,
    "score": 3,
    "loss": 1,
    "training_outputs": 1,
    "loss_from": 2,
    "param_groups": 0,
    "fit_to_images": 1,
    "end_step": 1,
    "end_epoch": 1,
}
# The class that declares `trained_as` may change these, and must leave them alone in training.
_SCORING_MEMBERS = {"prepare", "score"}
_HARMLESS_MEMBERS = {"Config", "needs", "version", "held_bytes", "primitive_features"}


def method_class(entry: Entry) -> type[Method]:
    """Import a method's class, and refuse one that lacks a member."""
    cls = entry.load(entry.spec.method)

    def refuse(problem: str) -> PluginError:
        return PluginError(f"Method {entry.spec.name!r} of {entry.origin} {problem}.")

    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise refuse("is not a Method. Register a subclass of czsl_bench.api.Method")
    if cls.prepare is Method.prepare:
        raise refuse("has no `prepare`. Add prepare(self, pairs)")
    if not (isinstance(cls.Config, type) and dataclasses.is_dataclass(cls.Config)):
        raise refuse("has a `Config` that is no dataclass. Decorate it with @dataclass")
    try:
        known_keys(cls.Config)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise refuse(
            f"has a `Config` that can't be used ({reason}). Give it plain types"
        ) from error
    if not isinstance(cls.version, int):
        raise refuse("has a `version` that is no integer. Give your own attribute another name")
    for member, count in _SIGNATURES.items():
        try:
            inspect.signature(getattr(cls, member)).bind(*range(count + 1))
        except TypeError as error:
            expected = ", ".join(inspect.signature(getattr(Method, member)).parameters)
            raise refuse(
                f"has a `{member}` that can't be called. Write {member}({expected})"
            ) from error
    return cls


def require_trained_alike(own: type[Method], base: type[Method], name: str) -> None:
    """Refuse a method that is `trained_as` another, and overrides what training could use."""
    if not issubclass(own, base):
        raise PluginError(f"It is trained as {name!r}, and is no subclass of it. Make it one.")
    between = [cls for cls in own.__mro__ if cls not in base.__mro__]
    declaring = next((cls for cls in between if "needs" in vars(cls)), None)
    for cls in between:
        allowed = _HARMLESS_MEMBERS | (_SCORING_MEMBERS if cls is declaring else set())
        for member in vars(cls):
            is_interface = member == "__init__" or not member.startswith("_")
            if is_interface and hasattr(base, member) and member not in allowed:
                raise PluginError(
                    f"It is trained as {name!r}, so its own `{member}` would have no effect. "
                    "Make `needs` return trained_as=None, or name a method that has that change."
                )


def make_task(
    dataset: Dataset, needs: Needs, world: str | None = None, feasibility: Tensor | None = None
) -> Task:
    """Return what a method may know. `world` and `feasibility` are for per-world training."""
    seen, labels, num_objs = dataset.train.pairs, dataset.train.labels, len(dataset.objs)
    key = torch.tensor([num_objs, 1])
    return Task(
        dataset.attrs,
        dataset.objs,
        seen.clone(),
        torch.searchsorted((seen * key).sum(dim=1), (labels * key).sum(dim=1)),
        world=world,
        world_pairs=dataset.world_pairs(world or "closed") if needs.unseen_pairs else None,
        feasibility=feasibility if world == "open" else None,
    )


def build_method(entry: Entry, config: Any, backbone: Backbone, task: Task, seed: int) -> Method:
    """Return the seeded method, in evaluation mode, with exactly its `param_groups` unfrozen."""
    seed_everything(derived_seed(seed))
    method = method_class(entry)(config, backbone, task).to(backbone.compute.device)
    about = f"Method {entry.spec.name!r} of {entry.origin}"
    depth, blocks = method.frozen_depth, len(backbone.image.blocks)
    if depth not in ("pixels", "pooled", *range(blocks + 1)):
        raise PluginError(
            f'{about} has frozen_depth={depth!r}. Use "pixels", "pooled" or 0 to {blocks}.'
        )
    if missing := [name for name in method.inference_grid if not hasattr(method, name)]:
        raise PluginError(f"{about} has {missing} in its inference_grid. Set each as an attribute.")
    frozen_blocks = 0 if depth == "pixels" else blocks if depth == "pooled" else depth
    if any(getattr(block, "is_adapted", False) for block in backbone.image.blocks[:frozen_blocks]):
        raise PluginError(
            f"{about} adapts an image block inside its frozen_depth={depth!r}, whose output is "
            "cached. Set frozen_depth to the index of the first adapted block."
        )
    trained = [param for group in param_groups(method) for param in group["params"]]
    if not {id(param) for param in trained} <= {id(param) for param in method.parameters()}:
        raise PluginError(
            f"{about} trains tensors that are not its parameters, so no checkpoint would hold "
            "them. Keep each in an nn.Parameter, nn.ParameterList or nn.ModuleList attribute."
        )
    method.requires_grad_(False)
    for param in trained:
        param.requires_grad_(True)
    return method.eval()


def param_groups(method: Method) -> list[dict[str, Any]]:
    """Return the method's groups that have parameters, each with a list of them."""
    groups = [dict(group) for group in method.param_groups() or []]
    for group in groups:
        params = group["params"]
        group["params"] = [params] if isinstance(params, Tensor) else list(params)
    return [group for group in groups if group["params"]]


def trained_in_trunk(method: Method) -> list[str]:
    """Name the trained weights that lie inside the part of the tower that the core runs frozen."""
    tower = method.backbone.image
    if not any(param.requires_grad for param in tower.parameters()):
        return []
    trained = {name: param for name, param in method.named_parameters() if param.requires_grad}
    size = tower.preprocessing.size
    features = tower.trunk(torch.zeros(1, 3, size, size, device=method.device), method.frozen_depth)
    if not features.requires_grad:
        return []
    reached = torch.autograd.grad(features.sum(), list(trained.values()), allow_unused=True)
    return [name for name, gradient in zip(trained, reached, strict=True) if gradient is not None]
