"""czsl-bench compare"""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

from czsl_bench.cli import finished


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="RUN", help=finished.RUN_HELP)
    add("second", nargs="?", metavar="RUN", help="without it, only the first run's interval")
    add("--top", type=int, default=5, metavar="K", help="rows of each list; default: 5")
    add("--json", action="store_true", help="print an object, with figures as fractions")
    finished.add_run_arguments(parser, "each that the runs share")


def execute(args: argparse.Namespace) -> int:
    from czsl_bench.analysis.compare import compare

    result = compare(args.first, args.second, top=args.top, **finished.run_options(args))
    print(json.dumps(result, indent=1) if args.json else "\n\n".join(_paragraphs(result)))
    return 0


def _paragraphs(result: Mapping[str, Any]) -> Iterator[str]:
    runs = list(zip("AB", result["runs"], strict=False))
    yield "\n".join(f"{n}: {r['method']}, seed {r['seed']} ({r['run_dir']})" for n, r in runs)
    for world, found in result["worlds"].items():
        seen, unseen = found["images"].values()
        yield f"{world.capitalize()} world: {seen} seen and {unseen} unseen images"
        rows = [(name, *_figures(auc, "")) for name, auc in zip("AB", found["auc"], strict=False)]
        if "difference" in found:
            rows.append(("A − B", *_figures(found["difference"], "+")))
        headings = ["", "exact AUC", f"{result['level']:.0%} interval"]
        yield tabulate(rows, headings, disable_numparse=True, colalign=["left", "right", "right"])
        if "difference" in found:
            yield from _differences(found)
    yield (
        "An interval covers the draw of test images, and not the seed or the choice of pairs.\n"
        "Accuracies are at the bias that validation chose."
    )


def _differences(found: Mapping[str, Any]) -> Iterator[str]:
    ahead = "A" if found["difference"]["value"] > 0 else "B"
    yield (
        f"{ahead} is ahead by more than the test images' noise."
        if found["distinct"]
        else "The difference is within the test images' noise."
    ) + "".join(f"\nThe runs share no ranking: {each}." for each in found["unlike"])
    for group in ("attributes", "objects", "pairs"):
        rows = [
            (
                gap["name"] + {True: " (seen)", False: " (unseen)", None: ""}[gap.get("seen")],
                gap["images"],
                *(100 * accuracy for accuracy in gap["accuracy"]),
                gap["lead"],
            )
            for gap in found[group]
        ]
        if rows:
            headings = [group, "images", "A right (%)", "B right (%)", "A − B (images)"]
            formats = {"floatfmt": ".1f", "intfmt": ("", "", "", "", "+"), "disable_numparse": [0]}
            yield tabulate(rows, headings, **formats)  # type: ignore[arg-type]


def _figures(interval: Mapping[str, float], sign: str) -> tuple[str, str]:
    value, low, high = (f"{100 * interval[key]:{sign}.2f}" for key in ("value", "low", "high"))
    return value, f"{low} to {high}"
