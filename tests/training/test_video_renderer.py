"""The renderer that learns from a simulator's own frames: recording them, learning them, and showing them."""

import io
import shutil

import numpy as np
import pytest
from filmed_world import place_in
from harness import FILMED, reference, runtime
from PIL import Image

import prowl
from benchmarks.render.command import measure
from prowl.errors import ProwlError
from prowl.operations.pictures.animation import animate
from prowl.stages.base import captures
from prowl.workspace import models, open_workspace
from prowl.worlds.playing.action_names import named_controls
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.data.frames import unpack_frames

PUCK = "filmed_world:Puck"


@pytest.mark.parametrize("form", ["rgb", "floats", "rgba"])
def test_each_stored_frame_shows_its_own_state(form):
    with reference(PUCK, kwargs={"form": form}) as opened:
        played = record(opened, RandomPlayer(opened.spec), 3, 15, lambda: None, None, 48)
        unfilmed = record(opened, RandomPlayer(opened.spec), 3, 15, lambda: None)
    stored, plain = episodes_from_parquet(episodes_to_parquet([played, unfilmed]))
    frames = unpack_frames(stored.frames)
    assert frames.shape == (16, 48, 48, 3) and not plain.frames
    np.testing.assert_allclose([place_in(frame) for frame in frames], stored.values[:, 0], atol=0.03)
    np.testing.assert_array_equal(stored.values, plain.values)


@pytest.mark.parametrize(
    ("form", "cause"),
    [("none", "it gave None"), ("floats_to_255", "must be 0 to 1"), ("colours_first", r"\(3, 96, 96")],
)
def test_a_picture_that_would_be_misread_is_refused_before_any_step(tmp_path, form, cause):
    with pytest.raises(ProwlError, match=cause), runtime(tmp_path, *FILMED, f"world.kwargs.form={form}"):
        pass


def test_the_base_takes_only_its_share_of_the_cap(tmp_path):
    with runtime(tmp_path, *FILMED, "renderer.megabytes=0.02", "cycles=1") as opened:
        captures(opened, 0)
        sizes = [len(episode.frames) for episode in opened.episodes.filmed()]
        assert 0 < len(sizes) < len(opened.episodes.captures())
    assert 0.5 < sum(sizes) / (0.01 * 2**20) <= 1


def test_named_actions_get_keys_that_suit_them():
    with reference(PUCK) as opened:
        keys = [control.keys for control in named_controls(opened, "agent_0")]
    assert keys == [(), ("ArrowLeft",), ("ArrowRight",), ("ArrowUp",), ("ArrowDown",)]


def test_it_beats_the_last_frame_on_unseen_episodes_and_animates_them(filmed, tmp_path):
    with runtime(shutil.copytree(filmed, tmp_path / "copy"), *FILMED) as opened:
        figures, _ = measure(opened, 4, 2, False)
        picture = Image.open(io.BytesIO(animate(opened, 0, 5)))
    assert figures["changed_gain_db"] > 5 and figures["psnr_db"] > 25
    assert picture.n_frames == 5


def test_a_loaded_environment_draws_its_own_state(filmed, tmp_path):
    with open_workspace(filmed) as opened:
        models.export(opened, "renderer@champion", tmp_path / "renderer")
    for options in ({}, {"render_mode": "rgb_array", "renderer": tmp_path / "renderer"}):
        env = prowl.load_env(workspace=filmed, compiled=False, **options)
        env.reset(seed=0)
        observation, *_ = env.step(0)
        np.testing.assert_allclose(place_in(env.render()), observation, atol=0.15)
    with pytest.raises(ValueError, match="render_mode must be"):
        prowl.load_env(workspace=filmed, compiled=False, render_mode="human")
