"""The command line in a process that signals itself at a chosen moment."""

import os
import pkgutil
import signal
import sys

import torch

from czsl_bench.cli import main


def run_until(words, owner, name, call, sent):
    """Send `sent` when `owner.name` is called for the `call`-th time."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored if pytest ran with `&`
    owner = pkgutil.resolve_name(owner)
    original, left = getattr(owner, name), iter(range(call - 1, -(10**9), -1))

    def counted(*arguments, **options):
        if not next(left):
            os.kill(os.getpid(), sent)
        return original(*arguments, **options)

    setattr(owner, name, counted)
    sys.exit(main(words))
