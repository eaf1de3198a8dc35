"""Remakes a board's committed records, and the tables and plot that are made of them."""

import argparse
import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import czsl_bench
from czsl_bench.reporting.papers.read import index

HERE = Path(__file__).resolve().parent
RECORDS, ABLATIONS, MIXING = HERE / "records", HERE / "ablations", HERE / "batch-mixing"
ZAPPOS = "ut-zappos-rebuilt"
THREE_SEEDS = (0, 1, 2)
RECENT = ("cluspro", "vp_cmjl", "cams", "imax", "msci", "plid", "tomcat_base", "tomcat")
UNAUGMENTED: dict[str, Any] = {"train.augment": False}
PUBLISHED = [  # a method, its backbone, its number of seeds, and the changes to its paper's recipe
    ("clip", "clip-vit-l14", 1, {}),
    ("gde", "clip-vit-l14", 1, {}),
    ("csp", "clip-vit-l14", 2, UNAUGMENTED),
    ("hpl", "clip-vit-l14", 1, UNAUGMENTED | {"train.epochs": 10}),
    ("gipcol", "clip-vit-l14", 1, UNAUGMENTED | {"train.epochs": 10}),
    ("clip", "clip-vit-b32", 1, {}),
    ("csp", "clip-vit-b32", 1, UNAUGMENTED),
    ("dfsp_t2i", "clip-vit-b32", 1, UNAUGMENTED | {"train.epochs": 6}),
    ("dcda_prg", "clip-vit-b32", 1, UNAUGMENTED | {"train.epochs": 1}),
    ("dcda_rd", "clip-vit-b32", 1, UNAUGMENTED | {"train.epochs": 1}),
    ("dcda_prg_n", "clip-vit-b32", 1, UNAUGMENTED | {"train.epochs": 1}),
]
PLOTTED = ("dfsp_t2i", "troika", "dcda_prg", "csp", "clip")


class Run(NamedTuple):
    target: Path
    method: str
    dataset: str
    seed: int
    overrides: dict[str, Any]
    worlds: str = "closed,open"
    recipe: str | None = "short"


def _run(method: str, dataset: str, seed: int, overrides: dict[str, Any]) -> Run:
    return Run(RECORDS / dataset / f"{method}-seed{seed}.json", method, dataset, seed, overrides)


def set_cards(args: argparse.Namespace) -> Iterator[Run]:
    for item in czsl_bench.list_available("methods"):
        if item["plugin"] == "builtin-methods" and item["name"] not in RECENT:
            for seed in THREE_SEEDS if item["name"] in ("csp", "dcda_prg") else [0]:
                yield _run(item["name"], "set-cards", seed, {})


def siglip(args: argparse.Namespace) -> Iterator[Run]:
    repeated = ["csp", "dcda_prg", "troika"]
    for seed in THREE_SEEDS:
        once = ["clip", "dcda_rd", "dcda_prg_n", "caila", *RECENT] if seed == 0 else []
        for method in once + repeated:
            precision = "float32" if method in RECENT else "bfloat16"
            yield _run(method, ZAPPOS, seed, {"precision": precision})
    newer = {"precision": "bfloat16", "backbone.name": "siglip2-b16", "backbone.image_size": 128}
    for method in ("clip", "csp"):
        yield Run(RECORDS / ZAPPOS / f"{method}-siglip2-seed0.json", method, ZAPPOS, 0, newer)


def published(args: argparse.Namespace) -> Iterator[Run]:
    """The papers' recipes from cached features, with the searched threshold and the release's."""
    thresholds = index()["release_thresholds"]["ut-zappos"]
    for method, backbone, num_seeds, changes in PUBLISHED:
        overrides = {"backbone.name": backbone, "precision": "bfloat16"} | changes
        name = f"{method}-{backbone.removeprefix('clip-')}"
        for seed in range(num_seeds):
            yield _paper_run(name, method, seed, overrides)
            if method in thresholds:  # the other releases search the threshold too
                mask = _release_mask(thresholds[method])
                yield _paper_run(f"{name}-release-mask", method, seed, overrides | mask)


def _release_mask(threshold: float | None) -> dict[str, Any]:
    return {"eval.feasibility": "none"} if threshold is None else {"eval.threshold": threshold}


def compcos(args: argparse.Namespace) -> Iterator[Run]:
    if not args.word_vectors:
        raise SystemExit("CompCos needs --word-vectors FILE. See docs/ut-zappos.md.")
    overrides = {
        "method.word_vectors": args.word_vectors,
        "eval.feasibility": "none",  # the published figures have no mask
        "precision": "float32",
        "train.epochs": 60,
    }
    for seed in THREE_SEEDS:
        yield _paper_run("compcos-resnet18", "compcos", seed, overrides)


def _paper_run(name: str, method: str, seed: int, overrides: dict[str, Any]) -> Run:
    target = RECORDS / ZAPPOS / f"{name}-seed{seed}.json"
    return Run(target, method, ZAPPOS, seed, overrides, recipe="paper")


def batch_mixing(args: argparse.Namespace) -> Iterator[Run]:
    """The runs of the study dcda-batch-mixing."""
    within = {"precision": "float32"}
    across = within | {"method.attend_across_batch": True}
    ways = {"shuffled": {}, "label-order": {"eval.order": "labels"}}
    ways["one-by-one"] = {"eval.batch_size": 1}
    for seed in THREE_SEEDS:
        yield Run(MIXING / f"within-image-seed{seed}.json", "dcda_prg", ZAPPOS, seed, within)
        for name, way in ways.items():
            target = MIXING / f"{name}-seed{seed}.json"
            yield Run(target, "dcda_prg", ZAPPOS, seed, across | way, "closed")


BOARDS = {
    "set-cards": set_cards,
    "published": published,
    "compcos": compcos,
    "siglip": siglip,
    "batch-mixing": batch_mixing,
}


def remake(args: argparse.Namespace) -> None:
    places = {"data_root": args.data_root, "out": args.out}
    runs = list(BOARDS[args.board](args))
    if args.methods:
        runs = [run for run in runs if run.method in args.methods.split(",")]
    if args.missing:
        runs = [run for run in runs if not run.target.exists()]
    if args.board == "set-cards":
        czsl_bench.download_dataset("set-cards", data_root=args.data_root)
    for run in runs:
        options = {"seeds": run.seed, "worlds": run.worlds, "overrides": run.overrides}
        (record,) = czsl_bench.run(run.method, run.dataset, recipe=run.recipe, **options, **places)
        _keep(record, run.target)
    if args.board == "set-cards":
        if any(run.method == "dcda_prg" for run in runs):
            _remake_ablations(places)
        folder = RECORDS / "set-cards"
        plotted = [path for method in PLOTTED for path in sorted(folder.glob(f"{method}-seed*"))]
        czsl_bench.plot("curve", plotted, HERE / "curves.svg")


def _remake_ablations(places: dict[str, Any]) -> None:
    output = ABLATIONS / "README.md"
    study = czsl_bench.study("dcda-table2", datasets="set-cards", output=output, **places)
    for record in study.records:
        changes = [key.partition(".") for key in record["recipe"]["changes"]]
        off = [key for section, _, key in changes if section == "method"]
        if off:  # the full model is among the leaderboard's records
            _keep(record, ABLATIONS / f"no-{'-'.join(off)}.json")


def _keep(record: dict[str, Any], target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(Path(record["run_dir"]) / "result.json", target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("board", nargs="?", choices=BOARDS, default="set-cards")
    add("--methods", help="default: all of the board's")
    add("--missing", action="store_true", help="make only the records that are not committed")
    add("--data-root", help="default: $CZSL_BENCH_DATA or data")
    add("--out", default="results", help="finished runs here are reused")
    add("--word-vectors", metavar="FILE", help="word2vec, for CompCos")
    logging.getLogger("czsl_bench").addHandler(logging.StreamHandler())
    logging.getLogger("czsl_bench").setLevel(logging.INFO)
    remake(parser.parse_args())
    with contextlib.chdir(HERE):
        czsl_bench.leaderboard()
