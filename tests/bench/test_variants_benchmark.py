"""`prowl bench variants`"""

import pytest
from harness import TINY, prowl, prowl_json


@pytest.mark.parametrize("given", ["world.kwargs.g=3", "seed=1", "budget.real_steps=2000"])
def test_it_refuses_a_setting_that_it_would_ignore(tmp_path, given):
    assert "itself" in prowl(tmp_path / "w", "bench", "variants", given, code=2).stderr


@pytest.mark.slow
def test_both_sides_get_the_same_steps_and_the_ratio_is_that_of_the_worse_gravity(tmp_path):
    command = ("bench", "variants", *TINY, "cycles=1", "--real-steps", 3000, "--episodes", 1)
    (run,) = prowl_json(tmp_path / "w", *command)["runs"]
    assert 2000 < run["shared_real_steps"] <= 3000 and 2000 < run["separate_real_steps"] <= 3000
    worst = max(run[f"g={gravity}/shared_error_on_agents"] for gravity in (7.5, 12.5))
    assert run["between_ratio_on_agents"] == pytest.approx(worst / run["shared_error_on_agents"])
