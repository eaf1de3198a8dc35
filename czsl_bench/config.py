"""The typed settings of a run, and how layers of them are merged."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from czsl_bench.errors import ConfigError, did_you_mean, nearest
from czsl_bench.runtime.yaml_text import parse_yaml

WORLDS = ("closed", "open")
MODES = ("standard", "exact")
PRECISIONS = ("auto", "float32", "tf32", "bfloat16", "float16")
AUGMENTATIONS = ("perspective", "crop", "views")
INTERPOLATIONS = ("bicubic", "bilinear")
OPTIMIZERS = ("adam", "adamw", "sgd")
SCHEDULES = ("step", "cosine")
SELECTIONS = ("auc", "h", "loss")
ORDERS = ("shuffled", "labels")
FEASIBILITIES = ("none", "backbone", "glove")  # any other `eval.feasibility` is a file
TRACKERS = ("tensorboard", "wandb")
MAX_TOPK = 100  # the evaluator's time and memory grow with top-k
# Keys that decide how a result is reached, not what it is.
EXECUTION_KEYS = {"device", "cache", "workers", "memory_gb", "checkpoint_seconds", "trackers"}
EXECUTION_KEYS |= {"image_cache_gb", "compile", "eval.batch_size", "eval.pair_chunk"}
EXECUTION_KEYS |= {"augmented_cache_gb"}

Overrides = Sequence[str] | Mapping[str, Any]  # "key=value" strings, or values by key


def require(holds: bool, key: str, value: Any, expected: str) -> None:
    """Refuse a setting that is out of range; call it from a config's `__post_init__`."""
    if not holds:
        raise ConfigError(f"{key}={value} is not allowed. Set it to {expected}.")


def require_choice(key: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a setting that is none of `choices`."""
    require(value in choices, key, value, f"one of: {', '.join(map(str, choices))}")


def require_at_least(least: float, section: str, config: Any, *names: str) -> None:
    """Refuse fields of `config` that are below `least` or not finite. None passes."""
    for name in names:
        value = getattr(config, name)
        holds = value is None or (math.isfinite(value) and value >= least)
        require(holds, f"{section}.{name}".lstrip("."), value, f"{least} or more")


def require_dropout(config: Any, *names: str) -> None:
    """Refuse dropout rates of a method's config that lie outside [0, 1)."""
    for name in names:
        rate = getattr(config, name)
        require(0 <= rate < 1, f"method.{name}", rate, "at least 0 and below 1")


@dataclass
class NoSettings:
    """The config of a method that has no keys."""


@dataclass
class BackboneConfig:
    name: str = "siglip-b16"
    image_size: int | None = None  # None: the size that the weights were trained at
    crop_ratio: float = 1.0  # 0.875 resizes to 256 and crops 224
    random_weights: bool = False
    interpolation: str | None = None  # of resizing; None: the backbone's own

    def __post_init__(self) -> None:
        require_at_least(1, "backbone", self, "image_size")
        require(0 < self.crop_ratio <= 1, "backbone.crop_ratio", self.crop_ratio, "above 0, to 1")
        if self.interpolation is not None:
            require_choice("backbone.interpolation", self.interpolation, INTERPOLATIONS)


@dataclass
class TrainConfig:
    epochs: int = 5
    lr: float = 1e-3
    weight_decay: float = 0.0
    batch_size: int = 32
    accumulate: int = 1  # batches per optimiser step
    lr_step: int = 0  # epochs between multiplications by lr_gamma; 0 keeps the rate constant
    lr_gamma: float = 0.5
    augment: bool = False
    augmentation: str = "perspective"
    validate_every: int = 1
    fraction: float = 1.0  # of each seen pair's training images
    shots: int | None = None  # the most of them, after that
    optimizer: str = "adam"
    eps: float = 1e-8  # of Adam and AdamW
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])  # likewise
    momentum: float = 0.9  # of SGD
    schedule: str = "step"
    warmup: float = 0.0  # a share of all steps
    clip_norm: float | None = None
    max_steps: int | None = None
    patience: int | None = None  # validations without a gain
    init_from: str | None = None  # a run whose checkpoint is the start
    select: str = "auc"  # what chooses the epoch, on validation
    eval_mode_from: int | None = None  # the first epoch without dropout or BatchNorm updates

    def __post_init__(self) -> None:
        require_at_least(0, "train", self, "epochs", "lr", "weight_decay", "lr_step", "lr_gamma")
        require_at_least(1, "train", self, "batch_size", "accumulate", "validate_every")
        require_choice("train.augmentation", self.augmentation, AUGMENTATIONS)
        require(0 < self.fraction <= 1, "train.fraction", self.fraction, "above 0 and at most 1")
        require_choice("train.optimizer", self.optimizer, OPTIMIZERS)
        require_choice("train.schedule", self.schedule, SCHEDULES)
        require_at_least(1, "train", self, "shots", "max_steps", "patience", "eval_mode_from")
        require_choice("train.select", self.select, SELECTIONS)
        require(0 < self.eps < math.inf, "train.eps", self.eps, "a number above 0")
        betas_fit = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        require(betas_fit, "train.betas", self.betas, "two numbers below 1, as [0.9,0.999]")
        require(0 <= self.momentum < 1, "train.momentum", self.momentum, "at least 0 and below 1")
        require(0 <= self.warmup <= 1, "train.warmup", self.warmup, "a share of the steps, 0 to 1")
        clip_fits = self.clip_norm is None or 0 < self.clip_norm < math.inf
        require(clip_fits, "train.clip_norm", self.clip_norm, "a number above 0, or null")


@dataclass
class EvalConfig:
    topk: int = 1
    feasibility: str = "none"  # none, backbone, glove or a file
    threshold: float | None = None  # None: searched on validation
    batch_size: int = 128
    pair_chunk: int = 32768
    order: str = "shuffled"  # of the images, for a transductive method

    def __post_init__(self) -> None:
        require_at_least(1, "eval", self, "topk", "batch_size", "pair_chunk")
        require(self.topk <= MAX_TOPK, "eval.topk", self.topk, f"{MAX_TOPK} or less")
        require_choice("eval.order", self.order, ORDERS)
        if self.threshold is not None:
            require(math.isfinite(self.threshold), "eval.threshold", self.threshold, "a number")
            masked = self.feasibility != "none"
            require(masked, "eval.threshold", self.threshold, "null, or choose eval.feasibility")


@dataclass
class Config:
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    method: Any = None  # an instance of the method's own Config
    precision: str = "auto"
    device: str = "auto"
    cache: bool = True
    workers: int | None = None  # processes that decode images; None: chosen from the cores
    memory_gb: float | None = None  # for activations; None: chosen from the device's memory
    checkpoint_seconds: float = 300.0  # the most work that an interruption loses
    trackers: str | None = None  # a comma list
    image_cache_gb: float = 32.0  # the most disk that decoded photos may take
    augmented_cache_gb: float = 16.0  # likewise, for the features of augmented photos
    compile: bool = False  # the towers' blocks, with torch.compile

    @property
    def tracker_names(self) -> list[str]:
        return (
            list(dict.fromkeys(map(str.strip, self.trackers.split(",")))) if self.trackers else []
        )

    def __post_init__(self) -> None:
        for name in self.tracker_names:
            require_choice("trackers", name, TRACKERS)
        require_choice("precision", self.precision, PRECISIONS)
        require_at_least(0, "", self, "workers", "checkpoint_seconds", "image_cache_gb")
        require_at_least(0, "", self, "augmented_cache_gb")
        require_at_least(1e-6, "", self, "memory_gb")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested settings as (dotted key, value)."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Turn `key=value` strings, or a nested or dotted mapping, into values by dotted key."""
    if isinstance(overrides, Mapping):
        return dict(flatten(overrides))
    parsed = {}
    for item in [overrides] if isinstance(overrides, str) else overrides:
        key, _, text = item.partition("=")
        if not key or not text:
            raise ConfigError(f"Can't read {item!r}. Write an override as train.epochs=3.")
        try:
            parsed[key] = parse_yaml(text)
        except ValueError as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(
                f"Can't read the value of {key}: {reason}. If it is text, put it in quotes."
            ) from error
    return parsed


def with_backbone(overrides: Overrides, backbone: str | None) -> dict[str, Any]:
    """Parse overrides, and add what `--backbone` says."""
    settings = ({"backbone.name": backbone} if backbone else {}) | parse_overrides(overrides)
    if backbone and settings["backbone.name"] != backbone:
        raise ConfigError("--backbone and backbone.name name different backbones. Give one.")
    return settings


def own_settings(settings: Mapping[str, Any], own: type, every: Iterable[type]) -> dict[str, Any]:
    """A `method.*` key goes to the configs that have it; one that none has is an error later."""
    foreign = {key for config in every for key in known_keys(config)} - set(known_keys(own))
    return {key: value for key, value in settings.items() if key not in foreign}


def listed(what: str, given: Any) -> list[Any]:
    """Read a comma list, one value or several; repeats count once."""
    if isinstance(given, str):
        given = [item.strip() for item in given.split(",") if item.strip()]
    items = list(dict.fromkeys(given if isinstance(given, Iterable) else [given]))
    if not items:
        raise ConfigError(f"No {what} were given. Name at least one with --{what}.")
    return items


def parse_seeds(given: Any) -> list[int]:
    items = listed("seeds", given)
    if not all(re.fullmatch(r"[0-9]{1,20}", str(item)) and int(item) < 2**64 for item in items):
        raise ConfigError(
            f"Can't use the seeds {given!r}. Give whole numbers from 0 and below 2^64, as 0,1,2."
        )
    return list(dict.fromkeys(map(int, items)))


def parse_worlds(given: Any) -> tuple[str, ...]:
    items = listed("worlds", given)
    if unknown := [item for item in items if item not in WORLDS]:
        raise ConfigError(f"Unknown world {unknown[0]!r}. Choose closed, open or closed,open.")
    return tuple(world for world in WORLDS if world in items)


def require_core_values(overrides: Overrides) -> None:
    """Refuse a bad value of any key that every method has, before the method is known."""
    known = known_keys(NoSettings)
    settings = parse_overrides(overrides).items()
    own = {key: value for key, value in settings if key in known}
    # A threshold needs a mask, which the dataset's card may yet name.
    merge(NoSettings, [("the overrides", {"eval.feasibility": "backbone"} | own)])


@cache
def known_keys(method_config: type) -> list[str]:
    """Return every dotted key of a run whose method has the dataclass `method_config`."""
    schema = OmegaConf.to_container(_schema(method_config))
    dotted = [key for key, _ in flatten(cast(dict[str, Any], schema))]
    return list(dict.fromkeys(dotted + _dict_fields(method_config)))


@cache
def _dict_fields(method_config: type) -> list[str]:
    """Return the method's keys that hold a dict, below which any key is allowed."""
    own = OmegaConf.structured(method_config)
    present = (key for key in own if not OmegaConf.is_missing(own, key))
    return [f"method.{key}" for key in present if OmegaConf.get_type(own, key) is dict]


def _schema(method_config: type) -> Any:
    return deepcopy(_built_schema(method_config))  # several times as fast as building it


@cache
def _built_schema(method_config: type) -> Any:
    schema = OmegaConf.structured(Config)
    schema.method = OmegaConf.structured(method_config)
    OmegaConf.set_readonly(schema.method, False)  # a frozen dataclass takes overrides too
    return schema


def is_known_key(key: str, method_config: type) -> bool:
    open_ended = tuple(f"{field}." for field in _dict_fields(method_config))
    return key in known_keys(method_config) or key.startswith(open_ended)


def require_known_key(key: str, method_config: type, source: str) -> None:
    if not is_known_key(key, method_config):
        known = known_keys(method_config)
        raise ConfigError(
            f"Unknown key {key!r} in {source}.{_nearest_key(key, known)} "
            f"The keys are: {', '.join(_siblings(key, known))}."
        )


def number_type(key: str, method_config: type) -> type | None:
    """Return float if a key takes any number, int if it takes whole ones, and otherwise None."""
    for sample in (0.5, 2):
        schema = _schema(method_config)
        with suppress(OmegaConfBaseException):
            OmegaConf.update(schema, key, sample, merge=False)
            if type(OmegaConf.select(schema, key)) is type(sample):
                return type(sample)
    return None


def merge(method_config: type, layers: Sequence[tuple[str, Mapping[str, Any]]]) -> Config:
    """Apply layers of settings in order; each comes with a phrase that says where it is from."""
    schema = _schema(method_config)
    for source, layer in layers:
        for key, value in flatten(layer):
            require_known_key(key, method_config, source)
            try:
                OmegaConf.update(schema, key, value, merge=False)
            except (OmegaConfBaseException, RecursionError) as error:  # ${${…}} can be deep
                reason = str(error).splitlines()[0].rstrip(".")
                raise ConfigError(
                    f"{key}={value} in {source} has the wrong type: {reason}. Correct the value."
                ) from error
    try:
        return cast(Config, OmegaConf.to_object(schema))
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"The settings are incomplete: {reason}. Give a plain value.") from error


def _nearest_key(key: str, known: list[str]) -> str:
    same_ending = [other for other in known if other.endswith(f".{key}")]
    if same_ending:
        return f" Did you mean {same_ending[0]!r}?"
    # A section that is spelled right must not make unlike names look near.
    section, _, name = key.partition(".")
    names = [other.partition(".")[2] for other in known if other.startswith(f"{section}.")]
    if not (name and names):
        return did_you_mean(key, known)
    near = nearest(name, names)
    return f" Did you mean '{section}.{near}'?" if near else ""


def _siblings(key: str, known: list[str]) -> list[str]:
    section = key.partition(".")[0]
    return [other for other in known if other.startswith(f"{section}.")] or known


def as_dotted(config: Config) -> dict[str, Any]:
    """Return a config's values by dotted key."""
    return dict(flatten(asdict(config)))
