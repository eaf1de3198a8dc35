"""Passes a command's flags to its function."""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

_NO_KEYWORDS = {"execute", "function", "json"}


def call(function: Callable[..., Any], args: argparse.Namespace, **parsed: Any) -> Any:
    """Give each flag as the keyword of its name. `parsed` adds keywords, or replaces them."""
    flags = {name: value for name, value in vars(args).items() if name not in _NO_KEYWORDS}
    with redirect_stdout(sys.stderr):  # whatever a plugin prints must not spoil the result
        return function(**flags | parsed)
