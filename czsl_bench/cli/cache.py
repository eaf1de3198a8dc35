"""czsl-bench cache"""

import argparse

from tabulate import tabulate

from czsl_bench.loading.cache_folder import cache_contents, clear_cache
from czsl_bench.runtime.files import cache_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["clear"], help="delete the features and decoded photos"
    )


def execute(args: argparse.Namespace) -> int:
    if args.action == "clear":
        print(f"Freed {_size(clear_cache())} in {cache_root()}")
        return 0
    entries = cache_contents()
    if entries:
        print(tabulate([(e.about, _size(e.size_bytes)) for e in entries], ["entry", "size"]))
    print(f"{_size(sum(entry.size_bytes for entry in entries))} in {cache_root()}")
    return 0


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.1f} MB"
