"""Registers a dataset for each shipped card."""

from czsl_bench.hooks import DatasetSpec, hookimpl
from czsl_bench.recipes import read_yaml
from czsl_bench.runtime.files import shipped_folder


@hookimpl
def czsl_datasets() -> list[DatasetSpec]:
    cards = {p.stem: read_yaml(p) for p in shipped_folder("_cards", "datasets").glob("*.yaml")}
    return [
        DatasetSpec(
            name,
            prepare=card.get("prepare"),
            summary=card["summary"],
            folders=tuple(card.get("folders", ())),
            defaults=card.get("defaults", {}),
            card=card,
            recipes_from=card.get("recipes_from"),
        )
        for name, card in cards.items()
    ]
