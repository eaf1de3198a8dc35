"""The command line. Each command is a module with `add_arguments` and `execute`."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from tqdm import tqdm

from czsl_bench.errors import BenchError, as_resource_error
from czsl_bench.runtime.environment import is_main_process

COMMANDS = {
    "run": "train methods, score them and print their leaderboard",
    "study": "run a paper's table or sweep, or one of your own",
    "tune": "search settings on validation, and run the best",
    "score": "evaluate a file of scores",
    "leaderboard": "make tables from result records",
    "compare": "say whether two runs or methods differ by more than noise, and where",
    "predict": "give a run's best pairs for photos, or for a split",
    "retrieve": "give a run's best images for a pair",
    "plot": "draw curves, accuracies, t-SNE maps or a gallery",
    "profile": "count a run's parameters and FLOPs, and time it",
    "list": "show the methods, datasets and backbones on offer, or your runs",
    "check": "test that a method can be trusted, offline on tiny backbones",
    "data": "download, import or check a dataset",
    "cache": "show or clear the cached image features and decoded photos",
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows redirects in a code page without ≠
    if argv is None:  # on its way out, Python would search all of torch for garbage several times
        atexit.register(gc.freeze)
    args = _parse(sys.argv[1:] if argv is None else argv)
    log, handler = logging.getLogger("czsl_bench"), _StandardError()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    log.propagate = False
    try:
        status = args.execute(args)
        sys.stdout.flush()  # a full disk shows here, and not when Python exits
        return status
    except KeyboardInterrupt:
        print("czsl-bench: interrupted; repeat it, without --force, to go on.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`
        _drop_output()
        return 1
    except Exception as error:
        if not (cause := error if isinstance(error, BenchError) else as_resource_error(error)):
            raise
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        print(f"czsl-bench: error: {cause}", file=sys.stderr)
        return 2
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def _drop_output() -> None:
    """Keep Python from trying again, at exit, to write what standard output could not take."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="czsl-bench", description="Benchmarks for compositional zero-shot learning."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('czsl-bench')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if name in argv[:1]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
            # Positional arguments may stand anywhere among the flags, unless there are subcommands.
            nested = any(action.nargs == argparse.PARSER for action in command._actions)
            return (command.parse_args if nested else command.parse_intermixed_args)(argv[1:])
    return parser.parse_args(argv)


class _StandardError(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)
