"""Google's SigLIP checkpoints, which the hub has in the layout of transformers."""

from PIL.Image import Resampling

from czsl_bench.backbones import transformers_layout
from czsl_bench.backbones.architecture import wrap
from czsl_bench.backbones.checkpoint import clip_weights
from czsl_bench.backbones.towers import Backbone
from czsl_bench.backbones.weight_files import read_checkpoint
from czsl_bench.config import BackboneConfig

# What each repository's configs say, so that only its weights and tokenizer are downloaded.
_VOCABULARY_AND_RESAMPLING = {
    "siglip-b16": (32000, Resampling.BICUBIC),
    "siglip2-b16": (256000, Resampling.BILINEAR),
}


def load_siglip(config: BackboneConfig) -> Backbone:
    vocabulary, resample = _VOCABULARY_AND_RESAMPLING[config.name]
    repository = transformers_layout.SIGLIP_REPOSITORIES[vocabulary]
    stated = {"model_type": "siglip", "text_config": {"vocab_size": vocabulary}}
    architecture = transformers_layout.architecture(stated, {"resample": resample}, repository)
    tokenizer, pretrained = architecture.tokenizer(), not config.random_weights
    file = repository.weights(["model.safetensors"]) if pretrained else None
    model = architecture.model(clip_weights(read_checkpoint(file)) if file else None)
    return wrap(model, tokenizer, architecture.preprocessing(model), pretrained=pretrained)
