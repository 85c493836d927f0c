"""What a cycle reads must not grow with the workspace's age."""

from dataclasses import replace

import numpy as np
import pytest
from harness import captures, runtime

from prowl.config.schema import BufferConfig
from prowl.mining.buffer import pat_updates
from prowl.mining.buffer.pat import PatBuffer
from prowl.workspace.episode_log import EpisodeLog


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """Cycles 0 to 19, each with 0.25 MB in four episodes, of which the last is for validation."""
    _, (small,) = captures("toy_worlds:Homing", 1)
    heavy = replace(small, values=np.zeros((13, 2, 630), np.float32))
    with runtime(tmp_path_factory.mktemp("aged"), "world.name=toy_worlds:Homing", "finetune.megabytes=1") as opened:
        for cycle in range(20):
            batch = [replace(heavy, id=4 * cycle + each, validation=each == 3) for each in range(4)]
            opened.episodes.append(cycle, "mining", batch)
        yield opened.workspace


def ids(episodes):
    return [each.id for each in episodes]


def test_training_takes_the_base_the_newest_cycles_the_failures_and_a_changing_part_of_the_rest(aged):
    samples = [ids(EpisodeLog(aged).training_sample(seed, including=[5])) for seed in range(30)]
    for sample in samples:
        assert {0, 1, 2, 5, 72, 73, 74, 76, 77, 78} <= set(sample) and 9 + 16 <= len(sample) <= 10 + 20
        assert not {3, 71, 75, 79} & set(sample)  # These are held out now. The older ones are trained on.
        assert any(each % 4 == 3 for each in sample)
    assert len({each for sample in samples for each in sample}) > 50


def test_validation_is_of_the_base_and_the_last_three_cycles_and_reads_no_more(aged, monkeypatch):
    reads, get = [], aged.store.get
    monkeypatch.setattr(aged.store, "get", lambda digest: (reads.append(digest), get(digest))[1])
    log = EpisodeLog(aged)
    assert (ids(log.recent_validation()), log.validation_steps(), len(reads)) == ([3, 71, 75, 79], 20 * 12, 4)
    assert ids(log.some([42, 1])) == [42, 1] and len(log.validation()) == 20


@pytest.mark.parametrize(("replays", "capacity"), [(1, 16), (50, 100), (500, 256)])
def test_the_buffer_holds_two_cycles_of_replays(replays, capacity):
    assert pat_updates.sized(PatBuffer(BufferConfig()), [None] * replays).settings.capacity == capacity
