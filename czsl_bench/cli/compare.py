"""czsl-bench compare"""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

import czsl_bench
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="RUN", help=finished.EXPERIMENT_HELP)
    add("second", nargs="?", metavar="RUN", help="without it, only the first one is described")
    add("--top", type=int, default=5, metavar="K", help="rows of each list; default: 5")
    add("--output", metavar="FILE", help="accuracy by attribute and object: .md, .tex, .csv, .html")
    add("--out", default="results", metavar="DIR", help=finished.OUT_HELP)
    add("--json", action="store_true", help="print an object, with figures as fractions")
    finished.add_run_arguments(parser, "each that the runs share")


def execute(args: argparse.Namespace) -> int:
    result = call(czsl_bench.compare, args)
    print(json.dumps(result, indent=1) if args.json else "\n\n".join(_paragraphs(result)))
    return 0


def _paragraphs(result: Mapping[str, Any]) -> Iterator[str]:
    runs = dict(zip("AB", result["runs"], strict=False))
    yield "\n".join(f"{letter}: {_label(run)}" for letter, run in runs.items())
    several_seeds = [letter for letter, run in runs.items() if len(run["seeds"]) > 1]
    noise = "the noise of test images and seeds" if several_seeds else "the test images' noise"
    for world, found in result["worlds"].items():
        seen, unseen = found["images"].values()
        yield f"{world.capitalize()} world: {seen} seen and {unseen} unseen images"
        rows = [(name, *_figures(auc, "")) for name, auc in zip(runs, found["auc"], strict=True)]
        if "difference" in found:
            rows.append(("A − B", *_figures(found["difference"], "+")))
        headings = ["", "exact AUC", f"{result['level']:.0%} interval"]
        yield tabulate(rows, headings, disable_numparse=True, colalign=["left", "right", "right"])
        if "difference" in found:
            yield _verdict(found, noise)
            yield from _gap_tables(found)
        for letter, errors in zip(runs, found["errors"], strict=True):
            yield from _error_tables(letter, errors)
    covered = "the draw of test images, and not the seed or the choice of pairs"
    if len(several_seeds) == len(runs):
        covered = "the draw of test images and of seeds, and not the choice of pairs"
    elif several_seeds:
        covered = (
            f"the draw of test images and of {several_seeds[0]}'s seeds, "
            "and not the other's one seed or the choice of pairs"
        )
    yield f"An interval covers {covered}.\nAccuracies are at the bias that validation chose."


def _label(run: Mapping[str, Any]) -> str:
    method = f"{run['method']} (external)" if run["external"] else run["method"]
    seeds = "seed" if len(run["seeds"]) == 1 else "seeds"
    where = f"({run['run_dir']}), config {run['config_hash']}"
    return f"{method}, {seeds} {', '.join(map(str, run['seeds']))} {where}"


def _verdict(found: Mapping[str, Any], noise: str) -> str:
    lines = [f"The difference is within {noise}."]
    if found["distinct"]:
        ahead = "A" if found["difference"]["value"] > 0 else "B"
        lines = [f"{ahead} is ahead by more than {noise}."]
    lines += [f"The runs share no ranking: {each}." for each in found["unlike"]]
    return "\n".join(lines)


def _gap_tables(found: Mapping[str, Any]) -> Iterator[str]:
    kinds = {True: " (seen)", False: " (unseen)", None: ""}
    for group in ("attributes", "objects", "pairs"):
        rows = [
            (
                gap["name"] + kinds[gap.get("seen")],
                gap["images"],
                *(_percent(accuracy) for accuracy in gap["accuracy"]),
                f"{round(gap['lead'], 1):+}",
            )
            for gap in found[group]
        ]
        if rows:
            headings = [group, "images", "A right (%)", "B right (%)", "A − B (images)"]
            yield tabulate(rows, headings, disable_numparse=True, colalign=["left"] + ["right"] * 4)


def _error_tables(letter: str, errors: Mapping[str, Any] | None) -> Iterator[str]:
    if errors is None:
        yield f"{letter} has no validation scores, so no bias at which to count its errors."
        return
    for group, word in (("attributes", "attribute"), ("objects", "object")):
        if not errors[group]:
            continue
        headings = [f"{letter}'s errors by {word}", "images", "pair wrong (%)"]
        rows = [[row["name"], row["images"], _percent(row["pair_error"])] for row in errors[group]]
        if errors[group][0]["confused_with"] is not None:
            headings += [f"{word} wrong (%)", "taken for (%)"]
            for cells, row in zip(rows, errors[group], strict=True):
                others = (f"{c['name']} {_percent(c['share'])}" for c in row["confused_with"])
                cells += [_percent(row["own_error"]), ", ".join(others)]
        alignment = ["left", "right", "right", "right", "left"][: len(headings)]
        yield tabulate(rows, headings, disable_numparse=True, colalign=alignment)


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _figures(interval: Mapping[str, float], sign: str) -> tuple[str, str]:
    value, low, high = (f"{100 * interval[key]:{sign}.2f}" for key in ("value", "low", "high"))
    return value, f"{low} to {high}"
