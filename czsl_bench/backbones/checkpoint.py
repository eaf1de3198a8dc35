"""Finds out which CLIP or SigLIP a checkpoint holds, and refuses it where that is in doubt."""

import re
from pathlib import Path

from czsl_bench.backbones import open_clip_layout, openai_weights
from czsl_bench.backbones.architecture import Architecture
from czsl_bench.backbones.open_clip_layout import CONFIG, described_by_open_clip
from czsl_bench.backbones.places import Folder, Place
from czsl_bench.backbones.torchscript import is_torchscript
from czsl_bench.backbones.transformers_layout import (
    CONFIGS,
    MODEL_TYPES,
    described_by_transformers,
    with_open_clip_names,
)
from czsl_bench.backbones.weight_files import Tensors, model_tensors, read_checkpoint
from czsl_bench.errors import ConfigError
from czsl_bench.runtime.files import hash_json, split_file

# Other tensors in OpenAI's files.
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")
_IMAGE_TOWER = re.compile(r"(?<![^.])(visual|vision_model)\.")


def described(place: Place, base: Architecture | None = None) -> Architecture | None:
    """Return the model that a config of either library describes."""
    return described_by_open_clip(place, base) or described_by_transformers(place)


def configs_beside(backbone: str) -> str | None:
    """Hash the configs beside a backbone's file. They move scores, as its content does."""
    start, path = split_file(backbone)
    if path is None or not path.is_file() or start.partition(":")[0] not in ("", "open_clip"):
        return None
    folder = Folder(path.parent)
    is_transformers = folder.config("config.json").get("model_type") in MODEL_TYPES
    configs = [folder.config(name) for name in (CONFIG, *(CONFIGS if is_transformers else ()))]
    return hash_json(configs) if any(configs) else None


def clip_weights(tensors: Tensors) -> Tensors:
    """Rename tensors of either library, which may lie under a prefix, as Lightning's do."""
    found = next(filter(None, map(_IMAGE_TOWER.search, tensors)), None)
    prefix = found.string[: found.start()] if found else ""
    weights = {}
    for name, tensor in tensors.items():
        if not name.endswith(_NOT_WEIGHTS):
            short = name.removeprefix(prefix)
            weights[name if short in tensors else short] = tensor  # neither replaces the other
    return with_open_clip_names(weights) if found and found[1] == "vision_model" else weights


class Checkpoint:
    """A file of weights, whose model a config or the user names."""

    def __init__(self, path: Path) -> None:
        tensors = model_tensors(read_checkpoint(path))
        # The tensors are mapped from the file, which a training script may write again.
        self.weights = {name: tensor.clone() for name, tensor in clip_weights(tensors).items()}
        self.path, layer = path, self.weights.get(openai_weights.OPEN_CLIP_LAYER)
        is_openais_archive = "input_resolution" in tensors and is_torchscript(path)
        self.is_openais = is_openais_archive or openai_weights.is_openais(layer)
        self.descends_from_openais = self.is_openais or bool(openai_weights.ancestor(layer))

    def by_config(self, architecture: Architecture | None) -> Architecture:
        """Return the model that a config describes, or without one OpenAI's own."""
        if architecture is None:
            fitting = self._fitting()
            if self.is_openais and fitting:
                return fitting[0]
            raise ConfigError(
                f"{self.path} has no config beside it, and does not say which model it is. "
                + self._advice()
            )
        self._require_fit(architecture)
        if self.is_openais and not architecture.quick_gelu:
            raise ConfigError(
                f"{self.path} holds OpenAI's weights, which are quietly worse without QuickGELU, "
                "and the config beside it names another activation. Correct or remove that config."
            )
        if not architecture.images.get("mean") and not self.descends_from_openais:
            for named in self._fitting():
                if named.quick_gelu == architecture.quick_gelu:
                    self._require_one_preprocessing(named, f"preprocessor_config.json or {CONFIG}")
        return architecture

    def by_name(self, model_name: str) -> Architecture:
        """Return one of open_clip's models, with what a config beside the file says of it."""
        named = open_clip_layout.named(model_name)
        self._require_fit(named)
        folder = Folder(self.path.parent)
        stated = described(folder, named)
        if stated is None or stated.misfit(self.weights):  # the config is another file's
            self._require_quick_gelu_where_due(named)
            self._require_one_preprocessing(named, CONFIG)
            return named
        says_activation = folder.config(CONFIG).keys() != {"preprocess_cfg"}
        if not says_activation:
            self._require_quick_gelu_where_due(named)
        if stated.quick_gelu != named.quick_gelu:
            raise ConfigError(
                f"The config beside {self.path} says that its model is trained "
                f"{'with' if stated.quick_gelu else 'without'} QuickGELU, unlike {model_name}. "
                f"Use --backbone {self.path}, or correct the config."
            )
        return self.by_config(stated)

    def _require_fit(self, architecture: Architecture) -> None:
        if difference := architecture.misfit(self.weights):
            raise ConfigError(
                f"The weights in {self.path} don't fit {architecture.name}: {difference}. "
                + self._advice()
            )

    def _require_one_preprocessing(self, named: Architecture, config: str) -> None:
        """Refuse where the model alone leaves the preprocessing in doubt."""
        for key, values in open_clip_layout.published_preprocessing(named.name).items():
            if len(values) > 1:
                raise ConfigError(
                    f"The published weights of {named.name} differ in their images' {key} "
                    f"({' or '.join(map(str, values))}), and {self.path} does not say its own. "
                    f"Put the {config} of the model that it was trained from beside it."
                )

    def _require_quick_gelu_where_due(self, named: Architecture) -> None:
        if self.descends_from_openais and not named.quick_gelu:
            exception = (
                f" If you tuned them with plain GELU, put an {CONFIG} beside the file that says "
                'so: {"model_cfg": {"quick_gelu": false}}'
            )
            raise ConfigError(
                f"The weights in {self.path} come from OpenAI's, which are quietly worse without "
                f"QuickGELU. Use --backbone open_clip:{named.name}-quickgelu:{self.path}."
                + ("" if self.is_openais else exception)
            )

    def _fitting(self) -> list[Architecture]:
        fitting = open_clip_layout.models_that_fit(self.weights)
        return [each for each in fitting if each.quick_gelu or not self.descends_from_openais]

    def _advice(self) -> str:
        fitting = self._fitting()
        if not fitting:
            return (
                "Its tensors fit none of open_clip's models. A backbone holds a whole CLIP or "
                "SigLIP and nothing else; a method's own checkpoint goes to train.init_from."
            )
        forms = " or ".join(f"--backbone open_clip:{each.name}:{self.path}" for each in fitting)
        in_doubt = len({each.quick_gelu for each in fitting}) > 1
        hint = " Weights that come from OpenAI, MetaCLIP or DFN need -quickgelu." * in_doubt
        return f"Its shapes fit {forms}.{hint}"
