"""Carries a checkpoint over to another vocabulary, by the names that its rows belong to."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import torch
from torch import Tensor

from czsl_bench.errors import WeightsError
from czsl_bench.method import Method
from czsl_bench.registry import name_key
from czsl_bench.task import RowName, Rows, Task
from czsl_bench.training.checkpoints import State

log = logging.getLogger("czsl_bench")

_KINDS = ("attrs", "objs", "primitives", "pairs", "seen_pairs")


def match_rows(method: Method, state: Mapping[str, Tensor], source: Task, *, trains: bool) -> State:
    """Return the tensors of a model of `source` with their rows in the order of `method`'s task.

    A name that the source lacks keeps the value that `method` was built with.
    """
    task, own, declared = method.task, method.state_dict(), dict(declared_rows(method))
    changed = [kind for kind in _KINDS if _names(kind, source) != _names(kind, task)]
    matched = dict(state)
    for name in sorted(state.keys() & own.keys()) if changed else ():
        if name not in declared:
            _require_unnamed(method, name, state[name], source, changed)
        elif rows := declared[name]:
            matched[name] = _matched(name, rows, state[name], own[name], source, task, trains)
    known = _positions(_names("primitives", source), _names("primitives", task))
    if changed and -1 in known:
        new = known.count(-1)
        log.info("%d of the %d attributes and objects are new to train.init_from.", new, len(known))
    return matched


def declared_rows(method: Method) -> Iterator[tuple[str, Rows | None]]:
    """Yield the `named_rows` of the method, its modules and their parent classes."""
    for prefix, module in method.named_modules():
        for holder in (*reversed(type(module).__mro__), module):
            for name, rows in vars(holder).get("named_rows", {}).items():
                yield f"{prefix}.{name}".lstrip("."), Rows(rows) if isinstance(rows, str) else rows


def _names(kind: str, task: Task) -> list[RowName]:
    attrs: list[RowName] = [("attribute", attr) for attr in task.attrs]
    objs: list[RowName] = [("object", obj) for obj in task.objs]
    if kind == "pairs":
        return list(product(task.attrs, task.objs))
    if kind == "seen_pairs":
        return [(task.attrs[attr], task.objs[obj]) for attr, obj in task.seen_pairs.tolist()]
    return {"attrs": attrs, "objs": objs, "primitives": attrs + objs}[kind]


def _positions(stored: Sequence[RowName], wanted: Sequence[RowName]) -> list[int]:
    """Return each wanted name's stored row, or -1. "Faux.Leather" is "faux leather" too."""
    exact = {name: row for row, name in enumerate(stored)}
    keys = [tuple(map(name_key, name)) for name in stored]
    counts = Counter(keys)
    loose = {key: row for row, key in enumerate(keys) if counts[key] == 1}
    return [exact.get(name, loose.get(tuple(map(name_key, name)), -1)) for name in wanted]


def _matched(
    name: str, rows: Rows, stored: Tensor, built: Tensor, source: Task, task: Task, trains: bool
) -> Tensor:
    before, now = (rows.of(t) if callable(rows.of) else _names(rows.of, t) for t in (source, task))
    stored, matched = stored.movedim(rows.axis, 0), built.detach().to("cpu", copy=True)
    by_row = matched.movedim(rows.axis, 0)
    if stored.shape != (len(before), *by_row.shape[1:]) or len(by_row) != len(now):
        raise WeightsError(
            f"train.init_from: {name!r} does not have the same sizes as in the checkpoint, apart "
            "from its names. Use that run's method settings."
        )
    positions = torch.tensor(_positions(before, now), dtype=torch.long)
    is_shared = positions >= 0
    if not (trains or rows.starts_from_words or is_shared.all()):
        new = " ".join(now[int((~is_shared).nonzero()[0])])
        raise WeightsError(
            f"train.init_from: this method can't take a new name, such as {new!r}, without "
            f"training, since {name!r} does not start from a name's words. Set train.epochs above "
            "0, or use a dataset whose names that run has."
        )
    by_row[is_shared] = stored[positions[is_shared]].to(matched.dtype)
    return matched


def _require_unnamed(
    method: Method, name: str, stored: Tensor, source: Task, changed: Sequence[str]
) -> None:
    """Refuse a plugin's tensor that looks as if its rows belonged to names, and does not say."""
    if type(method).__module__.startswith("czsl_bench.") or name.startswith("backbone."):
        return  # the tests hold the built-in methods to their declarations
    sizes = set(zip(stored.shape, method.state_dict()[name].shape, strict=False))
    for kind in changed:
        if (len(_names(kind, source)), len(_names(kind, method.task))) in sizes:
            raise WeightsError(
                f"train.init_from: that run has other {kind}, and {name!r} may have a row for "
                f'each. Say so in the method, as named_rows = {{"{name}": "{kind}"}}, or give '
                "None there if it does not."
            )
