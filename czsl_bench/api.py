"""All that a plugin imports."""

from czsl_bench.added_settings import added_setting
from czsl_bench.backbones.blocks import (
    PROJECTIONS,
    SITES,
    Block,
    fused_attention,
    single_query_attention,
)
from czsl_bench.backbones.image import Depth, ImageTower, Preprocessing
from czsl_bench.backbones.prompts import EMPTY, join, stack
from czsl_bench.backbones.text import TextTower
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import (
    BackboneConfig,
    require,
    require_at_least,
    require_choice,
    require_dropout,
)
from czsl_bench.data.descriptions import read_descriptions
from czsl_bench.data.layout import write_layout
from czsl_bench.data.word_vectors import read_word_vectors
from czsl_bench.errors import BenchError, ConfigError, DataError, did_you_mean
from czsl_bench.evaluation.feasibility import feasibility_from_vectors
from czsl_bench.hooks import BackboneSpec, DatasetSpec, MethodSpec, hookimpl
from czsl_bench.method import Loss, Method, Outputs, cosine
from czsl_bench.release import Release
from czsl_bench.runtime.files import cache_root, portable_name, user_path
from czsl_bench.runtime.hardware import Compute, full_precision, to_device
from czsl_bench.task import Batch, Needs, Rows, Sampler, Task

__all__ = [
    "EMPTY",
    "PROJECTIONS",
    "SITES",
    "Backbone",
    "BackboneConfig",
    "BackboneSpec",
    "Batch",
    "BenchError",
    "Block",
    "Compute",
    "ConfigError",
    "DataError",
    "DatasetSpec",
    "Depth",
    "ImageTower",
    "Loss",
    "Method",
    "MethodSpec",
    "Needs",
    "Outputs",
    "Preprocessing",
    "Release",
    "Rows",
    "Sampler",
    "Task",
    "TextTower",
    "added_setting",
    "cache_root",
    "cosine",
    "did_you_mean",
    "feasibility_from_vectors",
    "full_precision",
    "fused_attention",
    "hookimpl",
    "join",
    "portable_name",
    "read_descriptions",
    "read_word_vectors",
    "require",
    "require_at_least",
    "require_choice",
    "require_dropout",
    "single_query_attention",
    "stack",
    "to_device",
    "user_path",
    "write_layout",
]
