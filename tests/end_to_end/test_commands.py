"""The installed command, on a finished run."""

import hashlib
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from harness import benchmark_json, prowl, prowl_json
from mpe2 import simple_tag_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from prowl import load_agents, load_world


def test_a_run_ends_with_its_table_and_keeps_noise_in_the_log(smoke_run):
    workspace, done = smoke_run
    assert all(word in done.stdout for word in ("failures", "imagined", "chasers", "prowl up"))
    assert "gradient steps" in done.stderr
    assert "STEP_START" in (workspace / "logs" / "run.log").read_text()
    assert "STEP_START" not in done.stderr + done.stdout


def test_status_and_listings_have_the_fixed_fields(smoke):
    status = prowl_json(smoke, "status")
    assert [(each["id"], each["state"]) for each in status["cycles"]] == [(1, "complete")]
    assert (status["store"], status["real_steps"]["test"]) == ("minio", 100)
    (mined,) = prowl_json(smoke, "failures", "list")
    assert (mined["id"], mined["cycle"], mined["uri"][:5]) == (1, 1, "s3://")
    listed = [(each["name"], each["version"], each["aliases"]) for each in prowl_json(smoke, "models", "list")]
    assert listed == [
        (name, *rest) for name in ("agents", "world_model") for rest in ((1, ["champion"]), (2, ["latest"]))
    ]
    assert prowl_json(smoke, "verify")["ok"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("failures list", "s3://"),
        ("failures show 1", "Kinds"),
        ("models list", "agents@v2"),
        ("models show world_model@latest", "keeps_captures"),
        ("models compare agents@v2", "beats_champion"),
        ("settings", "budget.real_steps"),
    ],
)
def test_results_print_for_people(smoke, command, expected):
    assert expected in prowl(smoke, *command.split()).stdout


def test_an_exported_failure_set_has_both_sides_of_each_failure(smoke, tmp_path):
    prowl(smoke, "failures", "export", 1, tmp_path / "set")
    failures = json.loads((tmp_path / "set" / "manifest.json").read_text())["failures"]
    real, predicted = (pq.read_table(tmp_path / "set" / f"{name}.parquet") for name in ("real", "predicted"))
    assert set(real["id"].to_pylist()) == {each["episode"] for each in failures} != set()
    assert real["actions"] == predicted["actions"] and real["values"] != predicted["values"]
    assert "isn't an empty folder" in prowl(smoke, "failures", "export", 1, tmp_path / "set", code=2).stderr


def test_the_loaded_world_passes_pettingzoos_tests(smoke):
    parallel_api_test(load_world("world_model@champion", workspace=smoke), num_cycles=100)
    parallel_seed_test(lambda: load_world("world_model@champion", workspace=smoke))
    env, real = load_world(workspace=smoke), simple_tag_v4.parallel_env()
    assert all(env.observation_space(each) == real.observation_space(each) for each in real.possible_agents)
    team = load_agents("agents@champion", workspace=smoke)
    team.reset()
    assert real.step(team.act(real.reset(seed=0)[0]))[1].keys() == set(real.possible_agents)


def test_exports_load_beside_a_users_agents_module_without_heavy_imports(smoke, tmp_path):
    for name in ("world_model", "agents"):
        prowl(smoke, "models", "export", f"{name}@v2", tmp_path / f"my_{name}")
    weights = (tmp_path / "my_agents" / "weights.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == prowl_json(smoke, "models", "show", "agents@v2")["digest"]
    assert "beats_champion" in (tmp_path / "my_agents" / "README.md").read_text()
    (tmp_path / "agents.py").write_text("MINE = True\n")
    script = """
import sys, agents, prowl
env, team = prowl.load_world("my_world_model"), prowl.load_agents("my_agents")
env.step(team.act(env.reset(seed=0)[0]))
assert __import__("agents").MINE and not {"ray", "dagster", "deepspeed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_person_promotes_and_rolls_back(smoke_copy):
    change = prowl_json(smoke_copy, "models", "promote", "agents@v2", "--force", "--reason", "[red]looks good")
    assert (change["version"], change["previous"]) == (2, 1)
    assert "[red]looks good" in prowl(smoke_copy, "models", "show", "agents@champion").stdout
    prowl(smoke_copy, "models", "rollback", "agents")
    assert prowl_json(smoke_copy, "status")["champions"]["agents"] == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run cylces=2", "Did you mean cycles"),
        ("run --preset tiny", "Presets: smoke"),
        ("run --config absent.yaml", "absent.yaml"),
        ("run world.name=CartPole-v1", "has begun"),
        ("run budget.real_steps=600", "already spent"),
        ("models promote agents@v7", "no agents@v7"),
        ("models promote agents@v2 --force", "needs a reason"),
        ("models rollback agents", "no earlier champion"),
        ("failures show 5", "no failure set 5"),
        ("status --workspace elsewhere", "no workspace"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_nothing(smoke, command, cause):
    before = (smoke / "workspace.json").read_bytes()
    done = prowl(smoke, *command.split(), code=2)
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert (smoke / "workspace.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("world.name=toy_worlds:Faulty world.kwargs.fault=text", "has a Text"),
        ("finetune.ranks=999", "999 CPUs"),
    ],
)
def test_a_refused_first_run_leaves_nothing(tmp_path, arguments, cause):
    assert cause in prowl(tmp_path / "new", "run", *arguments.split(), code=2).stderr
    assert not (tmp_path / "new").exists()


def test_help_imports_nothing_heavy():
    script = (
        "import sys, prowl.cli.app; assert not {'torch', 'ray', 'dagster', 'sqlalchemy', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_the_learning_benchmark_spends_only_test_steps(smoke, smoke_copy):
    figures = benchmark_json(smoke_copy, "learning", "--episodes", 3)["figures"]
    before, after = (prowl_json(each, "status")["real_steps"] for each in (smoke, smoke_copy))
    assert (after["budgeted"], after["test"] - before["test"]) == (figures["real_steps"], 4 * 3 * 25)
    assert after["budgeted"] == before["budgeted"] and "chasers_return_against_random" in figures


def test_evaluate_scores_either_model(smoke_copy):
    agents = prowl_json(smoke_copy, "evaluate", "agents@v2", "--episodes", 2)
    assert agents["return"].keys() == agents["return_against_random"].keys() == {"chasers", "runners"}
    assert prowl_json(smoke_copy, "evaluate", "world_model@v2", "--episodes", 2)["error"] > 0


def test_a_lost_registry_is_noticed(smoke_copy):
    (smoke_copy / "registry.db").unlink()
    assert "registry.db is missing" in prowl(smoke_copy, "verify", code=1).stderr
