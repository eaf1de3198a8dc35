"""Parses the YAML that users write: overrides, studies, searches and table files."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import yaml

MAX_CHARACTERS = 100_000
MAX_DEPTH = 30
_TOO_LONG = f"it is longer than the limit of {MAX_CHARACTERS:,} characters"
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a number, and keys and dates as text. It refuses a repeated key."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep=True)
        except yaml.YAMLError:
            raise
        except Exception as error:  # PyYAML raises nearly anything on a value such as `!!bool x`
            line, kind = node.start_mark.line + 1, node.tag.removeprefix(_TAG)
            raise yaml.YAMLError(f"line {line} has a value that is no valid {kind}") from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)  # applies `<<: *other`
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = set()
        for key, _ in node.value:
            if (name := self.construct_scalar(key)) in keys:
                raise ValueError(f"line {key.start_mark.line + 1} has the duplicate key {name!r}")
            keys.add(name)
        return node


_Loader.add_constructor(f"{_TAG}timestamp", _Loader.yaml_constructors[f"{_TAG}str"])
for _kind in ("binary", "set"):  # a record can hold neither, so they are refused as unknown tags
    _Loader.add_constructor(f"{_TAG}{_kind}", _Loader.yaml_constructors[None])
_Loader.add_implicit_resolver(
    f"{_TAG}float",
    re.compile(r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)[eE][-+]?[0-9]+$"),
    list("-+.0123456789"),
)


def parse_yaml(text: str) -> Any:
    """Return the text's content, or raise a ValueError that says what is wrong with it."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(_TOO_LONG)
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        if any(length > MAX_CHARACTERS for length in accumulate(_lengths(root, depth=1))):
            raise ValueError(f"with its aliases written out, {_TOO_LONG}")
        return loader.construct_document(root)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (yaml.YAMLError, OverflowError) as error:  # the second for an escape as "\UFFFFFFFF"
        raise ValueError(str(error)) from error


def _lengths(node: yaml.Node, depth: int) -> Iterator[int]:
    """Yield the length of each key and value, again for each alias that repeats it."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(node, yaml.ScalarNode):
        yield max(len(node.value), 1)
        return
    yield 1
    for item in node.value:
        for child in item if isinstance(node, yaml.MappingNode) else [item]:
            yield from _lengths(child, depth + 1)
