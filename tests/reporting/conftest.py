import json
import re

import pytest

from czsl_bench.cli import main
from czsl_bench.config import MODES


def _mask(source, name, threshold, share):
    if source == "none":
        return {"source": source, "name": name}
    thresholds, shares = dict.fromkeys(MODES, threshold), dict.fromkeys(MODES, share)
    return {"source": source, "name": name, "thresholds": thresholds, "masked_images": shares}


def _record(
    method="csp", *, auc=0.2, val=None, seed=0, lr=0.001, worlds=("closed", "open"), **fields
):
    """A made-up record whose S, U and H are 0.3, 0.2 and 0.1 above its AUC; open is half that.

    `val` is its AUC on validation. Without one, it has no validation scores.
    """
    if val is not None:
        fields["validation"] = _record(auc=val, worlds=worlds)["worlds"]
    metrics = {"S": auc + 0.3, "U": auc + 0.2, "H": auc + 0.1, "AUC": auc}
    scales = {"closed": 1, "open": 0.5}
    feasibility = _mask("backbone", "siglip-b16", seed, 0.0)
    return {
        "format": 1,
        "method": method,
        "dataset": "cards",
        "backbone": "siglip-b16",
        "seed": seed,
        "image_size": 128,
        "trained_parameters": 1000,
        "worlds": {
            world: {
                "standard": {name: value * scales[world] for name, value in metrics.items()},
                "exact": {name: value * scales[world] + 0.01 for name, value in metrics.items()},
            }
            for world in worlds
        },
        "selection": {"rule": "best standard AUC on validation, closed world"},
        "topk": 1,
        "feasibility": feasibility if "open" in worlds else None,
        "pretrained": True,
        "unseen_pairs_in_training": False,
        "side_information": [],
        "augmentation": "crop",
        "recipe": {"name": "general", "changes": {}},
        "split_hash": "split",
        "content_hash": "images",
        "config_hash": f"lr{lr}",
        "code_hash": "code",
        "config": {"train": {"lr": lr, "epochs": 2}, "eval": {"threshold": None}},
        "cost": {"wall_seconds": 90.0, "peak_memory_bytes": 2e9, "hardware": {"name": "a CPU"}},
        "curves": {
            world: {"seen": [0, auc, metrics["S"]], "unseen": [metrics["U"], auc, 0]}
            for world in worlds
        },
        **fields,
    }


@pytest.fixture
def record():
    return _record


@pytest.fixture
def paper_run():
    """A record of the paper's recipe on the rebuilt UT-Zappos, with overrides by dotted key."""

    def paper_run(method="csp", changes=(), **fields):
        changes = dict(changes)
        source = changes.get("eval.feasibility", "glove")
        config = {"eval": {"threshold": None, "feasibility": source}}
        for key, value in changes.items():
            section, name = key.split(".")
            config.setdefault(section, {})[name] = value
        usual = {
            "dataset": "ut-zappos-rebuilt",
            "backbone": "clip-vit-l14",
            "image_size": 224,
            "standard_split": True,
            "recipe": {"name": "ut-zappos", "kind": "paper", "changes": changes},
            "config": config,
            "config_hash": str(changes),
            "feasibility": _mask(source, None, changes.get("eval.threshold", 0.45), 0.25),
        }
        return _record(method, **usual | fields)

    return paper_run


@pytest.fixture
def command(capsys):
    def command(*arguments):
        status = main(["leaderboard", *map(str, arguments)])
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return save


@pytest.fixture
def grids():
    """Read markdown back as one {label: cells} for each of its blocks."""

    def grids(text):
        parts = [part.splitlines()[2:] for part in text.split("\n\n") if part.startswith("|")]
        rows = [
            [[c.strip() for c in re.split(r"(?<!\\)\|", line[1:-1])] for line in part]
            for part in parts
        ]
        return [{label: cells for label, *cells in part} for part in rows]

    return grids


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """With no arguments the command rewrites the checkout that it is in."""
    monkeypatch.chdir(tmp_path)
