"""The streaming evaluator. It knows no method or backbone; docs/evaluation.md has the metrics."""

from czsl_bench.evaluation.evaluator import Evaluator
from czsl_bench.evaluation.results import Evaluation
from czsl_bench.evaluation.saved_scores import score_file

__all__ = ["Evaluation", "Evaluator", "score_file"]
