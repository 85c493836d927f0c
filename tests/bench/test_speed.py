from harness import TINY, prowl_json

from benchmarks.rigs import troubled


def test_a_reference_that_waits_is_timed_at_its_known_rate(tmp_path):
    world = [f"world.name={troubled.NAME}", "world.kwargs={world: Pendulum-v1, wait_ms: 2}", "world.max_steps=10"]
    command = ("bench", "speed", "--seconds", 0.1, "--preset", "smoke", *TINY, *world)
    figures = prowl_json(tmp_path / "workspace", *command)["figures"]
    assert 50 < figures["real_steps_per_s"] <= 500
    assert figures["speedup"] > 10 and figures["speedup"] > figures["single_speedup"]
    assert prowl_json(tmp_path / "workspace", "status")["real_steps"]["budgeted"] <= 600
