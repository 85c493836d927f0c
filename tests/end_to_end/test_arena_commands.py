import pytest
from harness import TINY, benchmark, benchmark_json, prowl, prowl_json
from PIL import Image


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("arena") / "workspace"
    small = ("world.kwargs={heroes: 1, monsters: 5, max_cycles: 30}", "renderer={base_steps: 20, frames: 80}")
    done = prowl(workspace, "run", "--preset", "smoke", *TINY, *small, "renderer.enabled=true")
    assert "arena" in done.stdout and "rating" in done.stdout
    return workspace


def test_the_skills_benchmark_tells_skilled_players_from_unskilled_ones(arena):
    """These agents have hardly trained, so they must fail where the scripted players succeed."""
    figures = benchmark_json(arena, "skills", "--trials", 2, "--matches", 1)["figures"]
    skills = ("pursuit", "obstacle", "unstuck", "rejoin", "unstuck_unseen")
    assert [figures[f"scripted_{name}"] for name in skills] == [1] * 5
    for unskilled in ("", "random_"):
        assert sum(figures[unskilled + name] for name in skills) / len(skills) < 0.5
    assert figures["last_beats_scripted"] == 0


def test_an_animation_shows_both_worlds(arena, tmp_path):
    prowl(arena, "animate", tmp_path / "both.gif", "--steps", 4)
    with Image.open(tmp_path / "both.gif") as gif:
        assert gif.n_frames > 4 and gif.width > 1.5 * gif.height


def test_a_cycle_trains_the_renderer_when_it_is_switched_on(arena):
    shown = prowl_json(arena, "models", "show", "renderer@champion")
    assert (shown["version"], shown["cycle"], len(shown["metrics"]["worst_frames"])) == (1, 1, 24)


def test_the_league_is_shown_with_a_version(arena):
    assert "share won" in prowl(arena, "models", "show", "agents@v2").stdout


def test_arena_commands_refuse_another_world(smoke):
    assert "is for the arena" in benchmark(smoke, "skills", code=2).stderr
