"""The parts of the model contract that users' models rely on."""

import numpy as np
import pytest
import torch
from torch import nn

import raykt
from raykt.models import Model, Settings, register, registry
from raykt.models.protocols import supports_logits_for, supports_mastery, supports_states
from tests.logs import make_log, make_trainer
from tests.models.batches import make_batch

LOG = make_log()


class ConstantModel(Model):
    def __init__(self, settings, profile):
        super().__init__(settings, profile)
        self.logit = nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return self.logit.expand_as(batch.correct)


def test_padding_repeats_last_answer_and_is_masked():
    trainer = make_trainer(LOG, "majority")
    batch = make_batch(trainer, trainer.data.is_training)
    lengths = batch.index[:, -1:] - batch.index[:, :1] + 1
    is_padding = torch.arange(batch.index.shape[1]) >= lengths
    assert is_padding.any()
    assert torch.equal(batch.target_mask, ~is_padding)
    for values in (batch.item, batch.correct):
        assert torch.equal(values[is_padding], values.gather(1, lengths - 1).expand_as(values)[is_padding])


def test_protocols_match_built_in_capabilities():
    names = ["dkt", "sakt", "bkt", "deep_irt", "atc", "eakt_p", "tally"]
    models = {name: make_trainer(LOG, name).model for name in names}
    actual = [
        [name for name, model in models.items() if supports(model)]
        for supports in (supports_logits_for, supports_mastery, supports_states)
    ]
    assert actual == [["dkt", "sakt"], ["bkt", "deep_irt"], ["atc", "eakt_p"]]


def test_mastery_calls_inherited_states_method():
    class StateModel(ConstantModel):
        def states(self, batch):
            return batch.visible[..., None].float() * torch.tensor([1.0, 2.0])

    @register("state_subclass")
    class StateSubclass(StateModel):
        pass

    trained = raykt.train(LOG, model="state_subclass", settings={"epochs": 1}, progress=False)
    np.testing.assert_array_equal(trained.mastery(LOG[:5]), [[5, 10]])


def test_instance_attribute_does_not_satisfy_protocol():
    model = ConstantModel(Settings(), None)
    model.states = torch.zeros(3)
    assert not supports_states(model)


def test_parameterized_user_model_trains():
    class OffsetSettings(Settings):
        offset: float = 0.0

    @register("offset")
    class OffsetModel(Model[OffsetSettings]):
        Settings = OffsetSettings

        def forward(self, batch):
            return torch.full_like(batch.correct, self.settings.offset)

    trained = raykt.train(LOG, model="offset", settings={"epochs": 1, "offset": np.log(3)}, progress=False)
    np.testing.assert_allclose(trained.predict(LOG)["p_correct"], 0.75, atol=1e-6)


@pytest.mark.parametrize(("name", "message"), [("dkt", "built-in model"), ("2gru", "not a valid model name")])
def test_register_rejects_invalid_name(name, message):
    with pytest.raises(raykt.UserError, match=message):
        register(name)(ConstantModel)
    assert ConstantModel not in registry._MODELS.values()


def test_models_describes_settings_and_ranges():
    actual = raykt.models()["dkt"]
    assert actual["description"] == "An LSTM over questions and their results."
    assert actual["settings"]["by"]["choices"] == ["skill", "item"]
    assert actual["settings"]["lr"] == {"default": 6e-3, "description": "AdamW's learning rate"}
    assert actual["ranges"]["dropout"] == {"low": 0.0, "high": 0.6, "log": False}
