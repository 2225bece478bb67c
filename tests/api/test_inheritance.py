"""What a config leaves unsaid is the stored run's."""

import pytest

import jctr
from jctr.api.inheritance import settled
from tests import helpers


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    settings = helpers.config(
        data={"negative_sampling": 0.5},
        features={"categorical": [{"name": "user", "min_count": 2}, "item"]},
        train={"steps": 2, "batch_size": "auto"},
        optimizer={"name": "adamw", "b2": 0.9},
        precision={"compute": "bfloat16"},
        output=tmp_path_factory.mktemp("stored"),
    )
    return jctr.fit(settings, train=helpers.clicks())


def later(stored, overrides=None, **sections):
    train = {"warm_start": stored.folder} | sections.pop("train", {})
    return settled({"train": train, **sections}, overrides)


def test_a_resumed_run_keeps_what_auto_chose_on_another_device(stored):
    automatic = {"precision": {"compute": "auto"}, "train": {"batch_size": "auto"}}
    settings = automatic | {"output": stored.folder, "mesh": {"nodes": 1, "local": 1}}
    again = jctr.fit(settings, train=helpers.clicks())
    assert again.config.model_dump(mode="json") == stored.config.model_dump(mode="json")


def test_a_warm_start_takes_the_settings_but_not_the_places(stored):
    config = later(stored)
    assert (config.features, config.optimizer) == (stored.config.features, stored.config.optimizer)
    assert (config.data.negative_sampling, config.output, config.mesh.local) == (0.5, None, None)


def test_what_is_stated_wins_with_all_that_hangs_on_it(stored):
    assert later(stored, train={"epochs": 3}).train.steps is None
    assert later(stored, optimizer="adamw").optimizer.b2 == 0.9
    assert not later(stored, optimizer="sgd").optimizer.model_extra
    user, item = later(stored, {"features.categorical.item.dim": 2}).features.categorical
    assert (user.min_count, item.dim) == (2, 2)
    moved = later(stored, features={"categorical": ["price", "user"]}).features
    assert moved.dense == () and moved.categorical[1].min_count == 2
    assert len(later(stored, features={"ignore": "item"}).features.categorical) == 1


def test_a_batch_size_that_is_chosen_again_has_its_scale_chosen_too(stored):
    assert later(stored).embedding.accumulator_scale
    assert later(stored, {"train.batch_size": "auto"}).embedding.accumulator_scale is None


def test_overwriting_inherits_nothing(stored):
    settings = {"features": {"label": "click"}, "output": stored.folder, "overwrite": True}
    assert settled(settings, resuming=True).data.negative_sampling == 1
