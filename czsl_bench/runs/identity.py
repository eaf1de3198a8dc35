"""What identifies a run: its settings, with files named by content, its data and its code."""

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, fields, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_map

from czsl_bench.added_settings import identifying_settings
from czsl_bench.backbones.checkpoint import configs_beside
from czsl_bench.config import FEASIBILITIES, Config, as_dotted, merge
from czsl_bench.data.layout import Dataset
from czsl_bench.errors import ConfigError
from czsl_bench.method import Method
from czsl_bench.records import PROTOCOL, RELEASED
from czsl_bench.runtime.files import hash_json, portable_name, split_file
from czsl_bench.training.schedule import Schedule


@dataclass(frozen=True)
class Identity:
    """A run, named as on any machine."""

    method: str
    dataset: str
    seed: int
    config: dict[str, Any]  # as the record holds it
    settings: dict[str, Any]  # all of it that can move a score, by dotted key
    data_hashes: tuple[str, str]
    evaluation_keys: frozenset[str]  # they have no say in training, or in the selected epoch
    validates_once: bool
    code_hash: str
    backbone_hash: str | None  # of a plugin backbone's weights, which its name does not fix
    unhashed: frozenset[str] = frozenset()  # what an earlier release left out of this experiment's

    @property
    def backbone(self) -> str:
        return self.config["backbone"]["name"]

    @cached_property
    def config_hash(self) -> str:
        """Shared by the seeds of one experiment."""
        return self._hash_without(())

    @cached_property
    def training_hash(self) -> str:
        """Shared by experiments that train alike and differ only in evaluation."""
        selects_nothing = {"eval.batch_size"} if self.validates_once else set()
        return self._hash_without(self.evaluation_keys | selects_nothing)

    @cached_property
    def hash_without_epochs(self) -> str:
        """Shared by trainings that differ only in `train.epochs`."""
        return self._hash_without(self.evaluation_keys | {"train.epochs"})

    def _hash_without(self, ignored: Collection[str]) -> str:
        settings = dict(self.settings)
        if self.code_hash != RELEASED:
            settings["code"] = self.code_hash
        if self.backbone_hash:
            settings["backbone.weights"] = self.backbone_hash
        kept = settings.keys() - ignored - self.unhashed
        return hash_json([{key: settings[key] for key in kept}, *self.data_hashes])

    def spellings(self) -> list["Identity"]:
        """Return this identity as it is hashed today, as b0d360e did, and as 987890a did."""
        left_out = [(), ("code",), ("code", "backbone.weights")]
        forms = (replace(self, unhashed=frozenset(keys)) for keys in left_out)
        return list({form.config_hash: form for form in forms}.values())

    def with_earlier_mask(self) -> "Identity":
        """Return the run that the same command meant while `backbone` was the default mask."""
        return replace(self, settings=self.settings | {"eval.feasibility": "backbone"})

    def owner(self, world: str | None) -> dict[str, Any]:
        """Return what a checkpoint says of the model that it holds."""
        model = {"method": self.method, "seed": self.seed, "world": world}
        return model | {"training_hash": self.training_hash}


def identify(
    name: str,
    method: type[Method],
    config: Config,
    dataset: Dataset,
    *,
    seed: int,
    precision: str,
    init_from: str | None,
    code_hash: str,
    backbone_hash: str | None,
) -> Identity:
    """Return a run's identity. `init_from` is the portable name of what that key points to."""
    needs, portable = method.needs(config.method), portable_config(config, precision, init_from)
    settings = identifying_settings(portable, config.method)
    if needs.transductive:
        settings["eval.batch_size"] = config.eval.batch_size
    if beside := configs_beside(config.backbone.name):
        settings["backbone.config"] = beside
    versions = {"protocol": PROTOCOL, "version": method.version}
    settings |= {key: number for key, number in versions.items() if number != 1}
    masks = () if needs.per_world else ("eval.feasibility", "eval.threshold")
    return Identity(
        method=name,
        dataset=dataset.name,
        seed=seed,
        config=portable,
        settings=settings,
        data_hashes=(dataset.split_hash, dataset.content_hash),
        evaluation_keys=frozenset({"eval.order", *masks}),
        validates_once=Schedule.of(config.train, dataset).validates_once,
        code_hash=code_hash,
        backbone_hash=backbone_hash,
    )


def portable_config(config: Config, precision: str, init_from: str | None) -> dict[str, Any]:
    """Return the config as a record holds it."""
    nested: dict[str, Any] = asdict(config) | {"precision": precision}
    del nested["train"]["init_from"]
    for key, value in _bare_names(config):
        *sections, name = key.split(".")
        holder = nested
        for section in sections:
            holder = holder[section]
        holder[name] = value
    nested = tree_map(_portable, nested)
    nested["train"]["init_from"] = init_from
    return nested


def named_files(config: Config) -> dict[str, str]:
    """Return each setting that names a file or folder, with that path made absolute."""
    settings = as_dotted(config) | dict(_bare_names(config))
    del settings["train.init_from"]  # the run's folder keeps that checkpoint
    split = {key: split_file(str(v)) for key, v in settings.items() if isinstance(v, str | Path)}
    return {key: f"{start}{_absolute(path)}" for key, (start, path) in split.items() if path}


def _absolute(path: Path) -> Path:
    """Keep a file's own name and folder. In Hugging Face's cache it links to a nameless blob."""
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def _bare_names(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield the settings that name a file in the working folder by a plain word, with `./` added.

    Such a word, as in method.word_vectors=vectors, looks like any other text.
    """
    settings = as_dotted(config)
    defaults = {f"method.{each.name}": each.default for each in fields(config.method)}
    for key, value in settings.items():
        if key == "backbone.name":
            spelled = _backbone_with_path(value)
        elif key == "eval.feasibility" or key.startswith("method."):
            # A default such as init="clip" is a choice, even if a folder of that name lies about.
            is_default = isinstance(value, str) and value == defaults.get(key)
            is_choice = is_default and os.path.isdir(value)  # noqa: PTH112 - any text is safe
            spelled = value if is_choice else tree_map(_with_path, value)
        else:
            continue
        # A choice such as method.gnn=gcn refuses the path, whatever files lie about.
        if spelled != value and _is_allowed(config, settings | {key: spelled}):
            yield key, spelled


def _with_path(value: Any) -> Any:
    is_name = isinstance(value, str | Path) and str(value) not in ("", *FEASIBILITIES)
    if is_name and split_file(str(value))[1] is None and os.path.exists(value):  # noqa: PTH110
        return f"./{value}"
    return value


def _backbone_with_path(name: str) -> str:
    start, colon, end = name.rpartition(":")
    is_there = os.path.isdir if start.endswith("local-dir") else os.path.isfile
    return f"{start}:{_with_path(end)}" if colon and is_there(end) else name


def _is_allowed(config: Config, settings: dict[str, Any]) -> bool:
    try:
        merge(type(config.method), [("the settings", settings)])
    except ConfigError:
        return False
    return True


def _portable(value: Any) -> Any:
    """Return a setting's value as JSON can hold it."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | Path):
        return portable_name(str(value))
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value
