"""A subclass adds a loss term to any built-in method, on the parent's own forward pass."""

import pytest
import torch
from building import Built

import czsl_bench
from czsl_bench.methods.csp import CSP
from czsl_bench.methods.dcda.method import DCDA
from czsl_bench.methods.troika.method import Troika

METHODS = [
    item["name"]
    for item in czsl_bench.list_available("methods")
    if item["plugin"] == "builtin-methods" and item["name"] not in ("clip", "gde")
]


def with_extra_loss(parent, weight):
    class Extended(parent):
        def loss_from(self, outputs, batch):
            v = outputs.encoded if parent is CSP else outputs.encoded.v
            extra = v.square().mean() + outputs.logits["pair"].square().mean()
            return {"parent": super().loss_from(outputs, batch), "extra": weight * extra}

    return Extended


@pytest.mark.parametrize("parent", [Troika, CSP, DCDA])
def test_at_weight_zero_a_subclass_equals_its_parent_bit_for_bit(parent, toy_folder, tmp_path):
    def scores(method, folder):
        (record,) = czsl_bench.run(
            [method],
            toy_folder,
            backbone="tiny-clip",
            worlds="closed",
            out=tmp_path / folder,
            overrides=["precision=float32", "train.epochs=1", "train.batch_size=9"],
        )
        model = czsl_bench.load(record["run_dir"], method=method)
        return model.predict(sorted((toy_folder / "images").glob("test_*"))[:3], top=14)

    expected = scores(parent, "parent")
    assert scores(with_extra_loss(parent, 0), "zero") == expected
    assert scores(with_extra_loss(parent, 1), "one") != expected


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_through_its_outputs(name, toy_folder):
    built = Built(name, "tiny-clip", toy_folder, world="open").perturb()
    method, own, found = built.method, built.method.loss_from, []

    def doubled(outputs, batch):
        found.append(outputs.logits["pair"])
        return {"once": own(outputs, batch), "twice": {"again": own(outputs, batch)}}

    loss, _ = built.gradients()
    method.loss_from = doubled
    assert built.gradients()[0] == pytest.approx(2 * loss, rel=0.01)  # ClusPro's prototypes move
    assert [logits.shape for logits in found] == [torch.Size([7, 9])]
