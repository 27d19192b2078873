"""A list under `model.backbone`, as one spec for each backbone."""

from collections.abc import Iterable, Mapping

from analysis.record.rows import backbone_label
from casn.data.dataset import Dataset
from casn.models.network import Network
from tune.spec import model
from tune.spec.schema import Spec, spec_error

Networks = Mapping[str | None, Network]
"""By name. Under None is that of the rows without a backbone."""


def per_backbone(spec: Spec) -> dict[str | None, Spec]:
    """By the backbone's name, which is None for a table."""
    if not isinstance(spec.model.backbone, list):
        return {model.backbone_name(spec): spec}
    return {
        name: spec.model_copy(update={"model": spec.model.model_copy(update={"backbone": name})})
        for name in spec.model.backbone
    }


def check_backbones(spec: Spec) -> None:
    """The checks that need no data."""
    each = per_backbone(spec).values()
    if len(each) > 1 and spec.model.weights:
        raise spec_error(
            spec,
            "model.weights fits one backbone, and model.backbone lists several. Give each as a "
            "folder that holds its weights, or run a sweep for each.",
        )
    for one in each:
        model.check_model(one)
    if len(set(map(model.regime_of, each))) > 1:
        raise spec_error(
            spec,
            "model.backbone mixes pretrained networks with ones that train from scratch, which "
            "search other settings. Run a sweep for each kind, and give both to `casn report`.",
        )


def load_networks(spec: Spec, names: Iterable[str | None] = ()) -> Networks:
    """Those with these names, or else all that the spec has."""
    each = per_backbone(spec)
    names = dict.fromkeys(names) or each
    return {name: model.load_network(each[name]) if name else Network() for name in names}


def with_notes(data: Dataset, networks: Networks) -> Dataset:
    """The data, with what its table must say of each backbone."""
    for name, network in networks.items():
        label = backbone_label(name) if name and len(networks.keys() - {None}) > 1 else None
        data = model.note_cut_texts(data, network, label)
    return data
