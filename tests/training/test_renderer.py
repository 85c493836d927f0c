import base64
import io
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from harness import LIT, captures, prowl_json, reference, runtime
from lit_world import CAMERA, place_of
from PIL import Image

import prowl
from benchmarks.render import agreement
from benchmarks.render import command as render
from prowl.errors import ProwlError, ReferenceFault
from prowl.operations import evaluating, running
from prowl.operations.maintenance.verifying import verify
from prowl.operations.status import status
from prowl.training.renderer import scoring
from prowl.web.console.app import create_app
from prowl.workspace import models
from prowl.worlds.arena import frames
from prowl.worlds.playing.drawn_frames import draw_shots, every_frame, require_camera
from world_model.data.timeline import Timeline
from world_model.envs.streams import Streams
from world_model.errors import SpecError
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.framing import Framing, to_frames, to_patches
from world_model.renderer.drawn.model import Renderer, RendererSize

ARENA = {"kwargs": {"heroes": 2, "monsters": 6, "max_cycles": 30}}


@pytest.fixture(scope="module")
def arena_shots():
    spec, episodes = captures("arena", 2, **ARENA)
    return spec, every_frame(Clips.random(Timeline(spec, episodes), 16, 2, torch.Generator().manual_seed(0)))


def test_play_trains_what_is_missing_and_says_how_long_it_takes(lit_run):
    workspace, output = lit_run
    assert output.index("minutes on 2 cores") < output.index("Renderer: ") < output.index("Play: http://127.0.0.1")
    with runtime(workspace, *LIT) as opened:
        metrics = models.find(opened.workspace, "renderer@champion").metrics
    assert metrics["psnr_db"] > 28


def test_a_loaded_renderer_shows_each_agent_the_learned_state_without_the_reference(lit_run, monkeypatch):
    monkeypatch.delattr("lit_world.Adapter.draw")
    env, screens = prowl.load_world(workspace=lit_run[0], compiled=False), prowl.load_renderer(workspace=lit_run[0])
    env.reset(seed=0)
    for _ in range(4):
        seen, shown = env.step({"red_0": 2, "blue_0": 4})[0], screens.render(env)
    for frame in shown.values():
        assert place_of(0, frame) == pytest.approx(seen["red_0"][:2], abs=0.1)
        assert place_of(2, frame) == pytest.approx(seen["blue_0"][:2], abs=0.1)
    assert shown["red_0"][..., 1].mean() > shown["blue_0"][..., 1].mean() + 40
    with pytest.raises(ValueError, match="isn't an agent"):
        screens.render(env, ["green_0"])


def test_a_later_version_is_judged_and_takes_no_real_step(lit, ray_session):
    with runtime(lit, *LIT, "cycles=2") as opened:
        running.execute("cycle", opened, 2)
        assert models.find(opened.workspace, "renderer@latest").version == 1  # it is switched off
    with runtime(lit, *LIT, "cycles=2", "renderer={steps: 10, learning_rate: 0.5}") as opened:
        spent = status(opened.workspace)["real_steps"]
        running.execute("render", opened, 2)
        assert status(opened.workspace)["real_steps"] == spent
        assert verify(opened.workspace, lambda *_: None)["ok"]
        scores = [evaluating.evaluate(opened, f"renderer@v{each}", 2)["psnr_db"] for each in (1, 2)]
    assert scores[1] < scores[0]
    with ExitStack() as stack:
        client = TestClient(create_app(lit, stack), base_url="http://localhost")
        assert "sharper_overall" in client.get("/api/models/renderer/2").text
        assert client.post("/api/models/renderer/2/promote", json={"seen_champion": 1}).status_code == 409
        worst = client.get("/api/renderer/2/worst-frames").json()
    assert [each["psnr_db"] for each in worst] == sorted(each["psnr_db"] for each in worst)
    assert Image.open(io.BytesIO(base64.b64decode(worst[0]["picture"].partition(",")[2]))).height == CAMERA.size


def test_an_export_renders_as_its_version_does(lit, tmp_path):
    prowl_json(lit, "models", "export", "renderer@v1", tmp_path / "out")
    env = prowl.load_world(workspace=lit, compiled=False)
    env.reset(seed=0)
    stored, exported = (prowl.load_renderer(each, lit).render(env) for each in ("renderer@v1", tmp_path / "out"))
    assert np.array_equal(stored["red_0"], exported["red_0"])


def test_the_benchmark_scores_the_renderer_beside_its_rivals(lit):
    with runtime(lit, *LIT, "renderer.base_steps=10", "renderer.frames=80") as opened:
        figures, pictures = render.measure(opened, count=2, long_frames=40, variants=True)
    assert figures["psnr_db"] > max(figures["no_history_dropout_psnr_db"], figures["no_entity_weight_psnr_db"], 28)
    assert figures["last_frame_entity_psnr_db"] < figures["last_frame_psnr_db"]
    assert pictures.shape == (2, 5, CAMERA.size, CAMERA.size, 3) and figures["long_frames"] == 40


def test_agreement_finds_a_misplaced_entity_and_misses_an_absent_one():
    bare = np.zeros((30, 30, 3), np.uint8)
    drawn = bare.copy()
    drawn[10:14, 10:14] = np.arange(100, 244, 3).reshape(4, 4, 3)
    assert agreement.locate(drawn, bare, np.roll(drawn, (2, -3), (0, 1)), 6).tolist() == [2, -3]
    assert agreement.locate(drawn, bare, bare, 6) is None


def test_a_clip_that_outlasts_its_episode_counts_no_frame_twice():
    spec, episodes = captures("lit_world:Lanterns", 1)
    clips = Clips.starting(Timeline(spec, episodes), torch.tensor([0, 10]), torch.tensor([0, 0]), 5)
    with reference("lit_world:Lanterns") as opened:
        own, repeated = scoring.score(Renderer(spec, CAMERA, RendererSize(8, 4, 1)), opened, clips)
    assert [each.whole_BT.isfinite().sum(1).tolist() for each in (own, repeated)] == [[5, 3], [4, 2]]
    assert np.isfinite(list(own.figures().values())).all()


def test_the_renderer_is_given_just_the_entities_that_the_arena_shows(arena_shots):
    spec, shots = arena_shots
    nobody = torch.arange(len(spec.entities)) == shots.viewer_B[:, None]
    with reference("arena", **ARENA) as opened:
        drawn, alone = (draw_shots(opened, each) for each in (shots, replace(shots, alive_BN=nobody)))
    changed = (to_patches(drawn, frames.CAMERA) != to_patches(alone, frames.CAMERA)).any(-1)
    assert changed.any() and not (changed & (Framing(spec, frames.CAMERA).weights(shots, 1) == 1)).any()
    assert torch.equal(to_frames(to_patches(drawn, frames.CAMERA), frames.CAMERA), drawn)


def test_what_a_participant_cannot_see_changes_nothing_in_its_frame(arena_shots):
    spec, shots = arena_shots
    renderer = Renderer(spec, frames.CAMERA, RendererSize(16, 8, 2))
    torch.nn.init.normal_(renderer.flow.output.weight)
    in_view = renderer.framing(shots).in_view_BN

    def generated(kept):
        fewer = replace(shots, alive_BN=shots.alive_BN & kept, was_alive_BN=shots.was_alive_BN & kept)
        return Streams(renderer).next(fewer, range(len(kept)))

    assert torch.equal(generated(in_view), generated(torch.ones_like(in_view)))
    assert not torch.equal(generated(in_view), generated(~in_view))


def test_a_world_without_frames_or_with_wrong_ones_is_refused(monkeypatch, arena_shots):
    with reference("toy_worlds:Homing") as opened, pytest.raises(ProwlError, match="gives no frames"):
        require_camera(opened)
    with pytest.raises(SpecError, match="a patch is a cell"):
        Framing(arena_shots[0], CAMERA)
    monkeypatch.setattr(frames, "draw", lambda *_: np.zeros((5, 5, 3)))
    with reference("arena", **ARENA) as opened, pytest.raises(ReferenceFault, match=r"float64 of \(5, 5, 3\)"):
        draw_shots(opened, arena_shots[1])
