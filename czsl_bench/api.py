"""All that a plugin imports."""

from czsl_bench.backbones.blocks import SITES, Block
from czsl_bench.backbones.image import ImageTower, Preprocessing
from czsl_bench.backbones.prompts import EMPTY, join, stack
from czsl_bench.backbones.text import TextTower
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig
from czsl_bench.data.layout import write_layout
from czsl_bench.errors import BenchError, ConfigError, DataError
from czsl_bench.files import cache_root
from czsl_bench.hooks import BackboneSpec, DatasetSpec, MethodSpec, hookimpl
from czsl_bench.identity import added_setting
from czsl_bench.method import Method, cosine
from czsl_bench.task import Batch, Needs, Sampler, Task

__all__ = [
    "EMPTY",
    "SITES",
    "Backbone",
    "BackboneConfig",
    "BackboneSpec",
    "Batch",
    "BenchError",
    "Block",
    "ConfigError",
    "DataError",
    "DatasetSpec",
    "ImageTower",
    "Method",
    "MethodSpec",
    "Needs",
    "Preprocessing",
    "Sampler",
    "Task",
    "TextTower",
    "added_setting",
    "cache_root",
    "cosine",
    "hookimpl",
    "join",
    "stack",
    "write_layout",
]
