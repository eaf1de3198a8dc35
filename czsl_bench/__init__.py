"""A plugin benchmark suite for compositional zero-shot learning.

Each command is one of the functions below. They load on first use, so importing is cheap.
"""

from importlib import import_module
from typing import Any

from czsl_bench.runtime.memory import collection_paused

_PUBLIC = {
    "run": "czsl_bench.runs.command:run",
    "list_runs": "czsl_bench.runs.listing:list_runs",
    "load": "czsl_bench.analysis.predictor:load",
    "study": "czsl_bench.studies.command:study",
    "tune": "czsl_bench.studies.tune:tune",
    "score": "czsl_bench.evaluation:score_file",
    "record_scores": "czsl_bench.runs.external:record_scores",
    "leaderboard": "czsl_bench.reporting.leaderboard:leaderboard",
    "compare": "czsl_bench.analysis.compare:compare",
    "predict": "czsl_bench.analysis.predict:predict",
    "retrieve": "czsl_bench.analysis.predict:retrieve",
    "plot": "czsl_bench.analysis.plot:plot",
    "profile": "czsl_bench.analysis.profile:profile",
    "list_available": "czsl_bench.registry:list_available",
    "check": "czsl_bench.checks:check",
    "cache_contents": "czsl_bench.loading.cache_folder:cache_contents",
    "clear_cache": "czsl_bench.loading.cache_folder:clear_cache",
    "download_dataset": "czsl_bench.data.download.command:download_dataset",
    "import_dataset": "czsl_bench.data.importing.command:import_dataset",
    "check_dataset": "czsl_bench.data.check:check_dataset",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, member = _PUBLIC[name].partition(":")
    with collection_paused():
        return getattr(import_module(module), member)


def __dir__() -> list[str]:
    return __all__
