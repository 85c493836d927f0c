"""What a model predicts between the variants that it was trained on."""

import numpy as np
import pytest
from harness import captures, learned

from world_model.networks.loss import MultiStepLoss
from world_model.scoring import regret
from world_model.settings import ModelSize
from world_model.training import trainer


@pytest.mark.slow
def test_the_penalty_on_bending_cuts_the_error_between_two_variants(monkeypatch):
    def played(*currents):
        return captures("varied_worlds:Boat", 200, variants={str(one): {"current": one} for one in currents})

    def error_between():
        model = learned(*trained_on, 600, ModelSize(architecture="dense", width=64, layers=2), horizon=1).model
        return np.mean([one.regret for one in regret.compare(model, between, horizon=1)])

    trained_on, (_, between) = played(-0.3, 0.3), played(-0.12, 0.12)
    smoothed = error_between()
    monkeypatch.setattr(trainer, "SmoothedLoss", MultiStepLoss)
    assert smoothed < 0.6 * error_between()
