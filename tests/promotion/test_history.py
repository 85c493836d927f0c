"""The promotion rule is fed made-up histories, and what its choice loses is bounded."""

import numpy as np
import pytest

from prowl.config.schema import PromotionConfig
from prowl.promotion.agent_rules import by_record, needs_replay
from prowl.promotion.history import Played, against_record
from prowl.promotion.record import Record

VERSIONS, RUNS = 12, 12
RISING = np.linspace(0.1, 1, VERSIONS)


def champion_after(strengths, noise, seed, every=1, lucky=None):
    """Plays a run in which random play earns 0. Each evaluation affords two episodes, and the last affords four."""
    random, record, champion = np.random.default_rng(seed), Record([], {}), 1

    def play(version, start):
        luck = 5 * noise if version == lucky and not record.episodes_of(version) else random.normal(0, noise)
        record.played.append(Played(version, strengths[version - 1] + luck, start))

    play(1, None)
    for candidate in range(2, VERSIONS + 1):
        is_last = candidate == VERSIONS
        if is_last or candidate % every == 0:
            pair = candidate, champion if is_last or needs_replay(record, champion) else candidate
            for index in range(4 if is_last else 2):
                play(pair[index % 2], None)
        if by_record(PromotionConfig(), record, candidate, champion).verdict == "passed":
            champion = candidate
    return champion


@pytest.mark.parametrize(
    ("strengths", "noise", "options"),
    [
        pytest.param(RISING, 0.2, {}, id="steady gain"),
        pytest.param(RISING, 0.2, {"lucky": 4}, id="a lucky outlier"),
        pytest.param(np.r_[RISING[3:], 0.2, 0.9, 0.15], 0.05, {}, id="a collapse"),
        pytest.param(np.r_[RISING[4:], 0.8, 0.6, 0.4, 0.2], 0.05, {}, id="a slow decline"),
        pytest.param(RISING, 0.2, {"every": 4}, id="episodes longer than a cycle"),
    ],
)
def test_the_champion_is_nearly_always_within_a_tenth_of_the_best(strengths, noise, options):
    losses = [1 - strengths[champion_after(strengths, noise, seed, **options) - 1] for seed in range(RUNS)]
    assert np.mean(losses) < 0.06 and np.mean(np.array(losses) < 0.101) >= 0.9


def test_under_noise_alone_the_title_stays_with_recent_versions():
    assert np.median([champion_after(np.ones(VERSIONS), 1.0, seed) for seed in range(RUNS)]) >= VERSIONS - 1


def verdict(record, candidate, champion, imagined=None):
    return against_record("beats_champion", record, candidate, champion, 0.7, imagined).verdict


def test_a_tie_goes_to_the_newer_version():
    record = [Played(version, 500.0) for version in (2, 3, 4)]
    assert (verdict(record, 4, 3), verdict(record[:1], 3, 2)) == ("passed", "passed")


def test_a_version_that_has_not_played_takes_the_title_only_from_another():
    settings = PromotionConfig()
    assert by_record(settings, Record([Played(2, 1.0)], {}), 3, 2).verdict == "inconclusive"
    assert by_record(settings, Record([Played(2, 1.0, exploring=True)], {}), 3, 2).verdict == "passed"


def test_episodes_in_which_the_simulator_failed_count_against_the_agents():
    careful = [Played(1, 10.0 + index % 2) for index in range(8)]
    reckless = [Played(2, 14.0, failed=index % 2 == 0) for index in range(8)]
    assert verdict([*careful, *reckless], 2, 1) != "passed"
    assert verdict([*careful, *(Played(2, 14.0) for _ in range(8))], 2, 1) == "passed"


def test_imagination_counts_only_if_it_has_ranked_versions_rightly():
    random = np.random.default_rng(0)
    strengths = dict(enumerate(random.normal(0, 1, 11), 1))
    record = [Played(version, strength + random.normal(0, 0.4)) for version, strength in strengths.items()]
    record += [Played(12, 0.0), Played(13, 0.1)]
    gloomy, unrelated = {12: 0.4, 13: -0.4}, dict(enumerate(random.normal(0, 1, 11), 1))
    assert verdict(record, 13, 12, strengths | gloomy) != "passed"
    assert verdict(record, 13, 12, unrelated | gloomy) == "passed"


def test_an_easy_variant_flatters_no_version():
    record = [Played(version, 100.0 - version, variant="easy") for version in (1, 3)]
    record += [Played(version, 1.0 - version, variant="hard") for version in (1, 2)]
    assert verdict(record, 3, 2) != "passed"
