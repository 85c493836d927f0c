import numpy as np
import pytest

from prowl.promotion.history import against_record


def verdict(returns, candidate, champion):
    return against_record("beats_champion", returns, candidate, champion, 0.7).verdict


def test_a_collapse_in_a_steady_world_is_not_promoted():
    returns = {version: [100.0 * version, 100.0 * version + 5] for version in range(1, 10)} | {10: [300.0, 310.0]}
    assert verdict(returns, 9, 8) == "passed"
    assert verdict(returns, 10, 9) == "failed"


def test_one_lucky_episode_does_not_hold_the_title_against_a_rising_record():
    random = np.random.default_rng(0)
    returns = {version: list(random.normal(10 * version, 60, 2)) for version in range(1, 21)}
    returns |= {5: [260.0], 20: [190.0]}
    assert verdict(returns, 20, 5) == "passed"


def test_a_tie_goes_to_the_newer_version():
    assert verdict({2: [500.0], 3: [500.0], 4: [500.0]}, 4, 3) == "passed"


@pytest.mark.parametrize("returns", [{3: [1.0]}, {2: [1.0]}, {2: [], 3: [1.0]}])
def test_a_version_that_has_not_played_gives_no_verdict(returns):
    assert verdict(returns, 3, 2) == "inconclusive"
