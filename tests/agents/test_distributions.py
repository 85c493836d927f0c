import pytest
import torch

from agents.learners.distributions import Categorical, MultiCategorical


@pytest.mark.parametrize("kind", [Categorical, MultiCategorical.get_partial_dist_cls(input_lens=[3])])
def test_the_divergence_of_a_sure_policy_is_finite(kind):
    def divergence(*logits):
        first, second = (kind.from_logits(torch.tensor([each])) for each in logits)
        return float(first.kl(second))

    assert divergence([0.0, 0.0, -1e4], [0.0, -200.0, -1e4]) == pytest.approx(100 - 0.693, abs=0.01)
    assert divergence([0.0, 1.0, 2.0], [2.0, 1.0, 0.0]) == pytest.approx(1.1504, abs=1e-3)
