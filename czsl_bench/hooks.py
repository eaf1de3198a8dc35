"""What a plugin registers. Free of torch, so that listing stays quick; `api` re-exports it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pluggy

from czsl_bench.config import BackboneConfig

GROUP = "czsl_bench"
LOCAL_WEIGHTS = "FILE_OR_FOLDER"  # the backbone that any path stands for
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)

Settings = Mapping[str, Any]  # part of a config, nested: {"train": {"lr": 1e-3}}


@dataclass(frozen=True)
class MethodSpec:
    """A method: its class (or "module:Class", imported on use) and its recipes.

    `recipe` is a YAML file or the same data: `defaults` holds for every dataset, and `datasets`
    maps a name, or several with commas between, to what differs there.
    `extends` names a method whose recipes apply first. A subclass of a registered method that
    gives neither takes its parent's recipes.
    """

    name: str
    method: type | str  # a subclass of Method
    summary: str = ""
    recipe: Path | Settings = field(default_factory=dict)
    extends: str | None = None


@dataclass(frozen=True)
class DatasetSpec:
    """A dataset in the standard layout.

    It is looked for under the data root, as `name` or one of `folders`, unless `prepare` is given:
    that takes the data root, makes or finds the folder, and returns it. `defaults` are settings
    for every method, and `recipes` are settings by method name. `card` holds facts for people.
    A method that has no recipe for this dataset takes its recipe for `recipes_from`, if given.
    """

    name: str
    prepare: Callable[[Path], Path] | str | None = None
    summary: str = ""
    folders: tuple[str, ...] = ()
    defaults: Settings = field(default_factory=dict)
    recipes: Mapping[str, Settings] = field(default_factory=dict)
    card: Mapping[str, Any] = field(default_factory=dict)
    recipes_from: str | None = None


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone, loaded anew for each run. A name with a colon, as `timm:MODEL`, is a family.

    Given `text_tower` or `image_blocks`, a method that can't use it is refused before any run.
    """

    name: str
    load: Callable[[BackboneConfig], Any] | str  # it returns a Backbone
    summary: str = ""
    defaults: Settings = field(default_factory=dict)
    text_tower: bool | None = None  # whether it has one
    image_blocks: int | None = None


@hookspec
def czsl_methods() -> Iterable[MethodSpec]:
    """Return the plugin's methods."""
    return ()


@hookspec
def czsl_datasets() -> Iterable[DatasetSpec]:
    """Return the plugin's datasets."""
    return ()


@hookspec
def czsl_backbones() -> Iterable[BackboneSpec]:
    """Return the plugin's backbones."""
    return ()
