"""Google's SigLIP checkpoints, which the hub has in the layout of transformers."""

from typing import NamedTuple

from PIL.Image import Resampling

from czsl_bench.backbones import transformers_layout
from czsl_bench.backbones.architecture import wrap
from czsl_bench.backbones.checkpoint import clip_weights
from czsl_bench.backbones.places import Repository
from czsl_bench.backbones.towers import Backbone
from czsl_bench.backbones.weight_files import read_checkpoint
from czsl_bench.config import BackboneConfig


class Published(NamedTuple):
    """What a repository's configs say. Only its weights and tokenizer are then downloaded."""

    vocabulary: int
    resample: Resampling

    @property
    def repository(self) -> Repository:
        return transformers_layout.SIGLIP_REPOSITORIES[self.vocabulary]


CHECKPOINTS = {
    "siglip-b16": Published(32000, Resampling.BICUBIC),
    "siglip2-b16": Published(256000, Resampling.BILINEAR),
}


def load_siglip(config: BackboneConfig) -> Backbone:
    published = CHECKPOINTS[config.name]
    architecture = transformers_layout.architecture(
        {"model_type": "siglip", "text_config": {"vocab_size": published.vocabulary}},
        {"resample": published.resample},
        published.repository,
    )
    tokenizer, pretrained = architecture.tokenizer(), not config.random_weights
    file = published.repository.weights(["model.safetensors"]) if pretrained else None
    model = architecture.model(clip_weights(read_checkpoint(file)) if file else None)
    return wrap(model, tokenizer, architecture.preprocessing(model), pretrained=pretrained)
