"""Makes a plugin visible as pip would, for the length of a test."""

import sys
from contextlib import contextmanager

import pytest

SIGNED_PLUGIN = """from czsl_bench.api import MethodSpec, hookimpl
from czsl_bench.methods.csp import CSP


class Mine(CSP):
    def encode(self, images):
        return SIGN * super().encode(images)


@hookimpl
def czsl_methods():
    return [MethodSpec("mine", Mine, extends="csp")]
"""


@contextmanager
def expose(folder, package, points, files=None, source=None):
    """Write a dist-info with the entry `points`, for modules in `files` or under `source`."""
    info = folder / f"{package.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = [f"{name} = {module}\n" for name, module in points.items()]
    (info / "entry_points.txt").write_text("".join(["[czsl_bench]\n", *lines]))
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        for path in filter(None, [folder, source]):
            patch.syspath_prepend(path)
        try:
            yield
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] in points.values()]:
                del sys.modules[name]


def expose_signed(folder, sign):
    """Install the method `mine`, which multiplies CSP's image features by the expression `sign`."""
    files = {"mine.py": SIGNED_PLUGIN.replace("SIGN", sign)}
    return expose(folder, "czsl-mine", {"mine": "mine"}, files)
