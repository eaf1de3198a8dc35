"""The schema of a result record, and its file.

A field that format 1 gained later has a default here, so that every earlier record still opens.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading, write_text

FORMAT = 1
PROTOCOL = 1  # raise it when a change to the core moves scores
RECORD_FILE = "result.json"
SOURCES_FILE = "sources.json"  # beside a record; it holds the paths that the record leaves out
RELEASED = "released"  # the code hash of a built-in method that nobody has edited
LIBRARIES = ("czsl-bench", "torch", "open_clip_torch", "torch_geometric", "timm")  # in `versions`
METRICS = ("S", "U", "H", "AUC")

RecordDict = Mapping[str, Any]  # a record as JSON holds it, and as the public functions return it
World = Literal["closed", "open"]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, lt=2**64)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1.0001)]  # an area summed in float32 can pass 1


class Fields(BaseModel):
    """Types are not converted, and fields that a later release adds are kept."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow", frozen=True)


class Metrics(Fields):
    S: Fraction
    U: Fraction
    H: Fraction
    AUC: Fraction


class Modes(Fields):
    standard: Metrics
    exact: Metrics


class Curve(Fields):
    """Seen and unseen accuracy as the bias grows."""

    seen: list[Fraction]
    unseen: list[Fraction]

    @model_validator(mode="after")
    def _require_pairs_of_points(self) -> Self:
        if len(self.seen) != len(self.unseen):
            raise ValueError("seen and unseen differ in length")
        return self


class PerMode(Fields):
    standard: float
    exact: float


class Choices(Fields):
    """What validation chose for one world."""

    epoch: Count
    inference: dict[str, float]
    bias: PerMode


class Selection(Fields):
    rule: Name
    closed: Choices | None = None
    open: Choices | None = None

    def of(self, world: str) -> Choices:
        """Return a world's choices, which every record of a run has."""
        return getattr(self, world)


class Feasibility(Fields):
    source: Name
    name: str | None
    thresholds: dict[str, float] | None = None
    # The share of unseen test images whose own pair is masked. None without a mask.
    masked_images: dict[str, Fraction] | None = None


class RecipeUsed(Fields):
    name: str = "general"  # the dataset that it was written for
    kind: Literal["paper", "short", "general"] | None = None
    changes: dict[str, Any]


class TrainSettings(Fields):
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    shots: Count | None = None


class EvalSettings(Fields):
    threshold: float | None = None
    order: Literal["shuffled", "labels"] = "shuffled"


class Settings(Fields):
    """The run's whole config. Only the keys that split a ranking are typed."""

    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()


class Flaws(Fields):
    leaked: Count
    unusable: Count
    skipped: Count


class Audit(Fields):
    """The test of whether an image's scores depend on other evaluated images."""

    images: Count
    finding: str | None  # None if they don't


class Tuning(Fields):
    """The search that chose the run's settings."""

    trials: Count
    keys: list[str]


class Imported(Fields):
    """The checkpoint that other code trained, and that the run started from."""

    file: Name
    sha256: Name


class Profile(Fields):
    """What `czsl-bench profile` counted."""

    parameters: Count
    gflops: dict[World, Amount]  # for one image, in each world that was profiled


class Hardware(Fields):
    name: str


class Cost(Fields):
    wall_seconds: Amount
    peak_memory_bytes: Count | Amount
    hardware: Hardware


class Record(Fields):
    """One run's result. docs/records.md explains each field."""

    format: Annotated[int, Field(ge=1)]
    protocol: Count = 1
    method: Name
    method_version: Count = 1
    dataset: Name
    backbone: Name
    backbone_hash: Name | None = None  # of its weights
    backbone_config_hash: Name | None = None  # of the configs beside its file
    seed: Count
    image_size: Count
    topk: Count

    worlds: Annotated[dict[World, Modes], Field(min_length=1)]
    validation: dict[World, Modes] = {}
    groups: dict[World, dict[str, Fraction]] | None = None  # accuracy, by what training showed
    selection: Selection
    tuning: Tuning | None = None
    feasibility: Feasibility | None = None
    candidates: dict[World, Count] = {}

    pretrained: bool
    backbone_tuned: bool | None = None
    trained_parameters: Count
    train_images: Count | None = None
    unseen_pairs_in_training: bool
    side_information: list[Name]
    augmentation: str | None
    prompt: str | None = None
    transductive: bool = False
    audit: Audit | None = None
    external: bool = False
    imported: Imported | None = None

    standard_split: bool | None = None
    flaws: Flaws | None = None
    split_hash: Name
    content_hash: Name  # of the images, in the order of the dataset's records
    images_hash: Name | None = None  # of the images and their labels, in any order
    config_hash: Name
    training_hash: Name | None = None  # its checkpoints state the same
    code_hash: str | None
    same_code: Name | None = None  # the hash of the code that ran, if --same-code gave it another
    package: Name | None = None  # the distribution of a plugin's method
    started: Name | None = None  # when the command read the code, in UTC
    repeated: Name | None = None  # when a command came back to that code from another

    precision: str | None = None
    processes: Count = 1
    resumed_from_step: Count = 0
    recipe: RecipeUsed
    config: Settings
    versions: dict[str, str | None] = {}
    cost: Cost
    profile: Profile | None = None
    curves: dict[World, Curve]

    @model_validator(mode="after")
    def _require_what_tables_read(self) -> Self:
        for world in self.worlds:
            _require(world in self.curves, f"curves.{world}")
        if "open" in self.worlds:
            _require(self.feasibility is not None, "feasibility")
            _require("threshold" in self.config.eval.model_fields_set, "config.eval.threshold")
        return self

    @property
    def code(self) -> str | None:
        """What tells two codes of a method apart. Earlier releases hashed built-in methods too."""
        known, family = earlier_code(), self.backbone.partition(":")[0]
        is_built_in = self.method in known["methods"] and family in known["backbones"]
        return RELEASED if self.code_hash and not self.started and is_built_in else self.code_hash

    @property
    def code_order(self) -> tuple[str, str]:
        """The runs of a method's newest code, which is the one that ran last, sort last by this."""
        return self.repeated or self.started or "", self.code or ""

    @property
    def method_package(self) -> str | None:
        """The distribution of a plugin's method. Earlier records list it first among plugins."""
        if self.started:
            return self.package
        return next((name for name in self.versions if name not in ("python", *LIBRARIES)), None)

    @property
    def has_stale_open_world(self) -> bool:
        """Whether the open world has a mask of the time when a masked pair scored 0.

        That rule also chose thresholds and inference weights, so neither mode's figures stand.
        """
        mask = self.feasibility
        return mask is not None and mask.source != "none" and mask.masked_images is None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that were given, as JSON holds them."""
        return self.model_dump(mode="json", exclude_unset=True)


class RunRecord(Record):
    """The record in a run's folder, which must also say what validation chose."""

    @model_validator(mode="after")
    def _require_choices(self) -> Self:
        for world in self.worlds:
            _require(world in self.validation, f"validation.{world}")
            _require(getattr(self.selection, world) is not None, f"selection.{world}")
        if self.feasibility and self.feasibility.source != "none":
            modes = set(self.feasibility.thresholds or ())
            _require(modes >= {"standard", "exact"}, "feasibility.thresholds")
        return self


R = TypeVar("R", bound=Record)


class _MissingField(ValueError):
    """Holds the dotted path of a field that other fields call for."""


@cache
def earlier_code() -> dict[str, Any]:
    """Return what b0d360e had built in: its methods, its backbones and its methods' files."""
    return json.loads(Path(__file__).with_name("b0d360e.json").read_bytes())


def _require(present: bool, path: str) -> None:
    if not present:
        raise _MissingField(path)


def parse_record(content: Any, source: str, schema: type[R]) -> R:
    """Check JSON content against `schema`. `source` names it in the message."""
    stated = content.get("format") if isinstance(content, dict) else None
    if isinstance(stated, int) and stated > FORMAT:
        raise DataError(f"{source} is from a newer czsl-bench. Upgrade to read it.")
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        path = str(cause) if isinstance(cause, _MissingField) else ".".join(map(str, first["loc"]))
        raise _damaged(source, f"{path or 'its content'} is missing or wrong") from error


def read_record(path: Path, schema: type[Record] = Record) -> Record:
    return parse_record(read_json(path), str(path), schema)


def write_record(path: Path, record: RecordDict) -> None:
    write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        with reading(path):
            return json.loads(path.read_bytes())  # as bytes, since PowerShell's `>` writes UTF-16
    except (ValueError, RecursionError) as error:
        raise _damaged(str(path), "it is not valid JSON") from error


def _damaged(source: str, reason: str) -> DataError:
    return DataError(f"{source} is not a whole result record: {reason}. Restore it or move it.")
