"""The finished run that `train.init_from` names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from czsl_bench.errors import ConfigError
from czsl_bench.records import RECORD_FILE, Record, read_record
from czsl_bench.runs.folder import RunFolder, find_run_folder
from czsl_bench.runtime.files import hash_json, portable_name
from czsl_bench.training.checkpoints import State, load_checkpoint


@dataclass(frozen=True)
class SourceRun:
    folder: Path
    record: Record

    @classmethod
    def open(cls, init_from: str) -> Self:
        path = find_run_folder(init_from) / RECORD_FILE
        return cls(path.parent, read_record(path))

    def _files(self, world: str | None) -> list[Path]:
        """Return the source's own starting point, if it had one, and then what it trained."""
        for own in (world, None, "closed"):
            files = RunFolder(self.folder).model(own)
            if found := [path for path in (files.initial, files.checkpoint) if path.is_file()]:
                return found
        raise ConfigError(
            f"train.init_from: {self.folder} has no checkpoint. Name a run of a method that trains."
        )

    def state(self, world: str | None) -> State:
        """Return the tensors that a model for `world` starts from."""
        state: State = {}
        for path in self._files(world):
            state |= load_checkpoint(path)[0]
        return state

    @cached_property
    def name(self) -> str:
        """Name the run by its own hash and seed, and by its checkpoints' content."""
        record = self.record
        paths = {path for world in record.worlds for path in self._files(world)}
        content = hash_json(sorted(portable_name(str(path.absolute())) for path in paths))
        return f"{record.method}/{record.config_hash}-seed{record.seed}@{content}"

    def side_information(self, split_hash: str, fraction: float) -> list[str]:
        """Return what the source knew that a run on this split and fraction would not."""
        record, known = self.record, list(self.record.side_information)
        if record.split_hash != split_hash:
            known.append(f"weights trained on {record.dataset} (split {record.split_hash})")
        elif (own := record.config.train.fraction) > fraction:
            known.append(f"weights trained on {100 * own:.10g}% of the training images")
        return known
