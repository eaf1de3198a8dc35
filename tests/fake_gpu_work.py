"""Runs methods on the fake GPU: `fake_gpu_work.py DATASET FOLDER METHOD…` writes found.json."""

import gc
import json
import os
import sys
import traceback
from pathlib import Path
from unittest.mock import patch

import fake_gpu
import torch

import czsl_bench
from czsl_bench.api import BackboneSpec, hookimpl
from czsl_bench.backbones import tiny
from czsl_bench.methods.csp import CSP
from czsl_bench.registry import Registry
from czsl_bench.runtime import hardware
from czsl_bench.training import loop
from czsl_bench.training.build import method_class

SETTINGS = {"train.epochs": 2, "train.batch_size": 14, "train.validate_every": 2}
SETTINGS |= {"precision": "float32", "workers": 0}
SMALL = {"gnn_hidden": 8, "adapted_blocks": 2, "merged_blocks": 1, "v_blocks": 2, "l_blocks": 1}
SMALL |= {"mixture_blocks": 1}


class LeavesATensorBehind(CSP):
    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.gains = torch.ones(backbone.image.feature_width)  # no buffer, so it never moves

    def encode(self, images):
        return images * self.gains


def load_short(config):
    """Two blocks a tower, since each operation on the fake device runs through Python."""
    with patch.dict(tiny._IMAGE, layers=2), patch.dict(tiny._TEXT, layers=2):
        return tiny.load_tiny_clip(config)


class Plugin:
    @hookimpl
    def czsl_backbones(self):
        return [BackboneSpec("short-clip", load_short)]


def run(method, folder, out, **settings):
    registry = Registry({"short": Plugin()})
    if isinstance(method, str):
        keys = vars(method_class(registry.get("methods", method)).Config())
        settings |= {f"method.{key}": value for key, value in SMALL.items() if key in keys}
    options = {"backbone": "short-clip", "overrides": SETTINGS | settings, "registry": registry}
    return czsl_bench.run(method, folder, out=out, **options)[0]


def interrupted_and_resumed(method, folder, out, **settings):
    """Return where the second step and its loading waited, and facts of the resumed run."""
    step, seen = loop.Trainer._step, []

    def watched(self, batches):
        if len(seen) == 2:
            self.config.checkpoint_seconds = 0  # saving waits, so it starts only now
        if len(seen) == 3:
            raise KeyboardInterrupt
        loss = step(self, batches)
        seen.append(sorted(set(fake_gpu.waits)))
        fake_gpu.waits.clear()
        return loss

    try:
        with patch.object(loop.Trainer, "_step", watched):
            run(method, folder, out, **settings)
    except KeyboardInterrupt:
        pass
    record = run(method, folder, out, **settings)
    return {
        "waits": seen[1] if seen else [],
        "device": record["cost"]["hardware"]["device"],
        "resumed_from_step": record["resumed_from_step"],
        "trains": record["trained_parameters"] > 0,
    }


def main(folder, out, names):
    torch.set_num_threads(1)
    gc.freeze()  # each run ends with a collection, which would otherwise walk all of torch
    os.environ["CZSL_BENCH_CACHE"] = str(out / "cache")
    cases = {name: (name, {}) for name in names}
    for kind in ("perspective", "crop"):
        cases[kind] = "csp", {"train.augment": True, "train.augmentation": kind}
    cases["left behind"] = LeavesATensorBehind, {}
    found = {}
    with (
        patch.object(hardware, "_choose_device", lambda name: fake_gpu.DEVICE),
        fake_gpu.Factories(),
        fake_gpu.PythonValues(),
    ):
        for name, (method, settings) in cases.items():
            try:
                found[name] = interrupted_and_resumed(method, folder, out, **settings)
            except Exception:
                found[name] = {"error": traceback.format_exc()}
    (out / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
