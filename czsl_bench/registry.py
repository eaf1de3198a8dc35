"""Finds methods, datasets and backbones through the `czsl_bench` entry points."""

from __future__ import annotations

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import pluggy

from czsl_bench import hooks
from czsl_bench.config import listed
from czsl_bench.errors import ConfigError, PluginError, did_you_mean
from czsl_bench.hooks import BackboneSpec, DatasetSpec, MethodSpec
from czsl_bench.runtime.files import user_path

log = logging.getLogger("czsl_bench")

KINDS = {"methods": MethodSpec, "datasets": DatasetSpec, "backbones": BackboneSpec}
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]*(:\S+)?")  # becomes a folder, and an item of a comma list

Methods = str | type | MethodSpec | Iterable[str | type | MethodSpec]


@dataclass(frozen=True)
class Entry:
    """One registered method, dataset or backbone, and where it came from."""

    spec: Any
    plugin: str
    package: str | None = None
    version: str | None = None
    module: str | None = None  # that holds the plugin's hooks

    @property
    def is_built_in(self) -> bool:
        return self.package == "czsl-bench"

    @property
    def origin(self) -> str:
        """Name the plugin for a message."""
        package = f" (package {self.package})" if self.package else ""
        return f"plugin {self.plugin!r}{package}"

    def load(self, target: Any) -> Any:
        """Import a member given as "module:name"; anything else is returned as it is."""
        if not isinstance(target, str):
            return target
        try:
            return resolve_name(target)
        except Exception as error:
            raise PluginError(
                f"{self.spec.name!r} of {self.origin} can't import {target}: {error!r}. "
                "Repair or reinstall that plugin."
            ) from error


class Registry:
    """The installed plugins, and any `extra` ones (modules or objects with hooks) by name.

    A broken plugin is reported and left out whole. A name that two plugins claim is an error
    when it is asked for, since either choice could put a score under the wrong method.
    """

    def __init__(self, extra: Mapping[str, object] | None = None) -> None:
        self._entries: dict[str, dict[str, list[Entry]]] = {kind: {} for kind in KINDS}
        self.failures: dict[str, str] = {}
        self.has_extras = bool(extra)  # which another process could not find
        for point in sorted(entry_points(group=hooks.GROUP), key=lambda point: point.name):
            package = (point.dist.name, point.dist.version) if point.dist else ()
            source = replace(Entry(None, point.name, *package), module=point.module)
            self._admit(point.load, source)
        for name, plugin in (extra or {}).items():
            self._admit(lambda plugin=plugin: plugin, Entry(None, name))

    def _admit(self, load: Any, source: Entry) -> None:
        try:
            offered = _collect(load(), source.plugin)
        except (Exception, SystemExit) as error:
            self.failures[source.plugin] = f"{type(error).__name__}: {error}"
            log.warning(
                "Leaving out %s, which failed to load: %s. Repair or uninstall it.",
                source.origin,
                self.failures[source.plugin],
            )
            return
        for kind, spec in offered:
            entry = replace(source, spec=spec)
            claims = self._entries[kind].setdefault(_key(spec.name), [])
            claims.append(entry)
            if len(claims) > 1:
                log.warning("%s", _clash(kind, claims))

    def with_methods(self, methods: Methods) -> tuple[list[str], Registry]:
        """Return the methods' names, and a registry that has the classes and specs too."""
        if not isinstance(methods, Iterable):
            methods = [methods]
        given = listed("methods", methods) if isinstance(methods, str) else list(methods)
        registry = copy(self)
        registry._entries = {**self._entries, "methods": dict(self._entries["methods"])}
        names = [each if isinstance(each, str) else registry._add(each) for each in given]
        for name in listed("methods", names):
            registry.get("methods", name)
        return list(dict.fromkeys(names)), registry

    def _add(self, method: Any) -> str:
        entry = unregistered_entry(method)
        name = entry.spec.name
        if not _NAME.fullmatch(name):
            raise ConfigError(f"A method can't be called {name!r}. Use letters, digits and _.+-")
        claims = self._entries["methods"].get(name, [])
        if all(other.spec != entry.spec for other in claims):
            self._entries["methods"][name] = [*claims, entry]
            self.has_extras = True
        return name

    def entries(self, kind: str) -> list[Entry]:
        """Return everything of one kind, sorted by name."""
        entries = self._entries[kind]
        return [entry for name in sorted(entries, key=str.casefold) for entry in entries[name]]

    def has(self, kind: str, name: str) -> bool:
        """Say whether any plugin offers `name`."""
        return bool(self._claims(kind, name))

    def _claims(self, kind: str, name: str) -> list[Entry]:
        entries = self._entries[kind]
        if kind == "backbones" and name and _key(name) not in entries:
            is_path = os.path.exists(user_path(name))  # noqa: PTH110 - any text is safe
            name = hooks.LOCAL_WEIGHTS if is_path else name
        return entries.get(_key(name), [])

    def get(self, kind: str, name: str) -> Entry:
        """Return the one entry called `name`."""
        claims = self._claims(kind, name)
        if len(claims) > 1:
            raise PluginError(_clash(kind, claims))
        if not claims and kind == "backbones" and "/" in name and ":" not in name:
            is_repository = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
            advice = (
                f"For a repository, write hf-hub:{name}." if is_repository else "Check the path."
            )
            raise ConfigError(f"Unknown backbone {name!r}: no such file or folder. {advice}")
        if not claims:
            known = [entry.spec.name for entry in self.entries(kind)]
            broken = "".join(
                f" Plugin {plugin!r}, which may offer it, failed to load ({reason})."
                for plugin, reason in self.failures.items()
            )
            raise ConfigError(
                f"Unknown {kind[:-1]} {name!r}.{did_you_mean(name, known)}{broken} "
                f"`czsl-bench list {kind}` shows them all."
            )
        return claims[0]


def unregistered_entry(method: Any) -> Entry:
    """Return an entry for a method that was given as its class or its MethodSpec."""
    if not isinstance(method, MethodSpec | type):
        raise ConfigError(
            f"An instance of {type(method).__name__} is no method. "
            "Give a method's name, its MethodSpec or its class."
        )
    spec = method if isinstance(method, MethodSpec) else MethodSpec(method.__name__, method)
    module = spec.method if isinstance(spec.method, str) else spec.method.__module__
    return Entry(spec, module.partition(":")[0])


def _key(name: str) -> str:
    return "".join(name.partition(":")[:2])  # a family goes by its prefix


def _clash(kind: str, claims: list[Entry]) -> str:
    origins = " and by ".join(entry.origin for entry in claims)
    return (
        f"The {kind[:-1]} name {claims[0].spec.name!r} is registered twice, by {origins}. "
        "Rename it in one plugin, or uninstall that plugin."
    )


def _collect(plugin: object, name: str) -> list[tuple[str, Any]]:
    """Call a plugin's hooks on a manager of its own, so that its faults stay its own."""
    manager = pluggy.PluginManager(hooks.GROUP)
    manager.add_hookspecs(hooks)
    manager.register(plugin, name)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise PluginError("it has no hook; mark czsl_methods and the like with @hookimpl")
    offered: list[tuple[str, Any]] = []
    for kind, spec_type in KINDS.items():
        for specs in getattr(manager.hook, f"czsl_{kind}")():
            for spec in specs:
                if not isinstance(spec, spec_type):
                    raise PluginError(f"czsl_{kind} must return {spec_type.__name__} objects")
                offered.append((kind, spec))
    for _, spec in offered:
        if not _NAME.fullmatch(spec.name):
            raise PluginError(f"the name {spec.name!r} may hold only letters, digits and _.+-")
    return offered


def list_available(
    kind: str | None = None, registry: Registry | None = None
) -> list[dict[str, str]]:
    """Describe the "methods", "datasets" or "backbones" on offer, or all three."""
    if kind is not None and kind not in KINDS:
        raise ConfigError(f"Can't list {kind!r}. Choose one of: {', '.join(KINDS)}.")
    registry = registry or Registry()
    return [
        {"name": e.spec.name, "kind": each[:-1], "plugin": e.plugin, "summary": e.spec.summary}
        for each in ([kind] if kind else KINDS)
        for e in registry.entries(each)
    ]


def name_key(name: str) -> str:
    """Reduce a name, so that "C-GQA" equals "cgqa". The + of "LE+" is part of its name."""
    return re.sub(r"[^\w+]|_", "", unicodedata.normalize("NFKC", name).casefold())
