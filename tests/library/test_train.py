"""`prowl.train`, and the extensions that its settings name."""

import functools
import io
import pickle
import re
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import toy_worlds
from harness import SUPPORT
from untrained import recorded

import prowl
from benchmarks import transfer
from prowl.config.layers import Choices
from prowl.config.reading import read_values
from prowl.config.world import WorldConfig
from prowl.execution.instances.shipping import code_of
from prowl.execution.instances.worker import Worker
from prowl.mining.search.screens import all_screens
from prowl.operations import dagster_home, decisions
from prowl.operations.automation import reason_to_wait
from prowl.operations.status import status
from prowl.promotion import own_rules
from prowl.runs.arguments import read_arguments
from prowl.runs.display import Display
from prowl.stages import order
from prowl.stages.runtime import open_runtime
from prowl.workspace import ledger, models, open_workspace, preparing
from prowl.workspace.episode_log import EpisodeLog
from prowl.worlds import in_memory


def test_a_callback_prints_each_stage_once(page):
    stages = re.findall(r"FinishedStage\(stage='(\w+)', cycle=(\d)", page.printed)
    assert [stage for stage, _ in stages] == [*order.STAGES, "test_report"]
    assert "".join(cycle for _, cycle in stages) == "000111111"


def test_dagster_has_the_runs(page):
    import dagster

    with dagster.DagsterInstance.from_config(str(dagster_home.prepare(page.folder / "pendulum"))) as instance:
        assert [run.is_success for run in instance.get_runs() if run.job_name == "cycle"] == [True, True]


def test_the_metrics_agree_with_the_status_and_the_champions_play(page):
    run = prowl.Run(page.folder / "pendulum")
    table, world, team = run.metrics().to_pydict(), run.world(), run.agents()
    with open_workspace(run.workspace) as workspace:
        standing = status(workspace)
    assert table["cycle"] == [1, 2] and run.metrics(base=True)["cycle"].to_pylist() == [0, 1, 2]
    assert table["real_steps"][-1] == standing["real_steps"]["budgeted"]
    assert table["real_return"] == [cycle["real_return"]["all"] for cycle in standing["cycles"]]
    assert world.step(team.act(world.reset(seed=0)[0]))[1]["agent_0"] < 1


def test_the_example_extensions_screen_measure_and_judge(page):
    with open_workspace(page.folder / "pendulum") as workspace:
        played = EpisodeLog(workspace).read(cycle=2)
        rules = {
            name: {finding["rule"] for finding in models.show(workspace, f"{name}@v3")["judgements"][0]["findings"]}
            for name in ("agents", "world_model")
        }
        assert "own_tail" in str(decisions.compare(workspace, "world_model@v3", "world_model@v1"))
    assert "own_safe" in rules["agents"] and "own_tail" in rules["world_model"]
    assert "own_far" in {episode.source for episode in played}
    effort = np.mean([np.abs(episode.actions).mean() for episode in played if episode.source == "candidate"])
    assert page.names["run"].metrics()["metrics/effort"].to_pylist() == [None, pytest.approx(effort)]


def extended(kind, function):
    config = Choices().updated(None, read_values({f"extensions.{kind}.mine": "callable:mine"}))
    workspace = SimpleNamespace(plain_config=config.resolve(), record=SimpleNamespace(code_folder="."))
    return workspace, in_memory.offering({"callable:mine": function})


@pytest.mark.parametrize(
    ("answer", "episodes", "verdicts"),
    [(np.True_, 2, ["passed"]), (False, 2, ["failed"]), (None, 2, []), (True, 0, ["inconclusive"])],
)
def test_a_rules_answer_becomes_a_verdict(answer, episodes, verdicts):
    workspace, offered = extended("agent_rules", lambda episodes, spec: answer)
    with offered:
        findings = own_rules.for_episodes(workspace, [0] * episodes, None)
    assert [finding.verdict for finding in findings] == verdicts


def test_an_extension_that_gives_nonsense_is_named():
    workspace, offered = extended("world_rules", lambda contest: 0.3)
    with offered, pytest.raises(prowl.ProwlError, match=r"world_rules\.mine failed.*gave 0\.3"):
        own_rules.for_world(workspace, None)
    workspace, offered = extended("screens", lambda evidence: [1.0])
    with offered, pytest.raises(prowl.ProwlError, match="each of 2 episodes"):
        all_screens(workspace)["own_mine"](SimpleNamespace(imagined=SimpleNamespace(start=[0, 0])))


def test_a_failing_callback_stops_the_run_and_keeps_its_stage(tmp_path):
    seen = []

    def stop(record):
        seen.append((record.stage, record.real_steps, record.result.steps))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        prowl.train(toy_worlds.Echo, tmp_path / "w", preset="smoke", settings={"store.url": "folder"}, callbacks=[stop])
    with open_workspace(tmp_path / "w") as workspace:
        standing = status(workspace)
    assert standing["world"] == "toy_worlds:Echo" and list(standing["base"]["seconds"]) == ["captures"]
    assert seen == [("captures", standing["real_steps"]["budgeted"], standing["real_steps"]["budgeted"])]
    assert prowl.Run(tmp_path / "w").metrics().num_rows == 0
    with pytest.raises(prowl.ProwlError, match="None has been trained"):
        prowl.Run(tmp_path / "w").agents()


def test_a_library_that_configures_logging_during_a_run_leaves_the_users_stream_open(tmp_path, monkeypatch):
    from absl.logging import get_absl_handler

    handler, own = get_absl_handler().python_handler, io.StringIO()
    monkeypatch.setattr(sys, "stderr", own)
    monkeypatch.setattr(handler, "stream", own)
    with Display(progress=False).showing(tmp_path / "run.log"):
        handler.close()  # `logging.config.dictConfig` does this to every handler.
    assert not own.closed and handler.stream is own


def test_a_lambda_is_needed_again_only_to_step_it(page):
    moon = page.names["moon"]
    assert moon.metrics().num_rows == 1 and moon.agents()
    assert "only prowl.train" in reason_to_wait(moon.workspace)
    with pytest.raises(prowl.ProwlError, match=r"callable:lambda.*Pass it there again"):
        prowl.train(workspace=moon.workspace)


def test_callables_are_saved_by_a_name_that_imports_them_if_there_is_one():
    partial = functools.partial(toy_worlds.Faulty, "text")
    settings = {
        "seed": np.int64(3),
        "world": {"kwargs": {"map": Path("a"), "size": (1e-5, "no")}},
        "policies.captures": partial,
    }
    (given, world), callables = read_arguments(partial, settings)
    assert callables == {"callable:partial": partial, "callable:policies.captures": partial}
    assert (given["seed"], world) == (3, {"world": {"name": "callable:partial"}})
    assert given["world"]["kwargs"] == {"map": str(Path.cwd() / "a"), "size": [1e-5, "no"]}
    assert read_arguments(toy_worlds.Echo, None) == ([{}, {"world": {"name": "toy_worlds:Echo"}}], {})


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        (3, {}, "a name or a callable"),
        ("arena", {"preset": "huge"}, "no preset"),
        ("arena", {"callbacks": [3]}, "list of functions"),
        ("arena", {"settings": ["cycles=3"]}, "must be a dict"),
        ("arena", {"settings": {"cycels": 3}}, "Did you mean cycles"),
        ("arena", {"settings": {"world.name": "arena"}}, "given twice"),
        ("arena", {"settings": {"world.kwargs": {"x": {1: 2}}}}, "keys are text"),
        ("arena", {"settings": {"logging.mlflow": "postgresql://me:hunter2@localhost/db"}}, "can't hold credentials"),
        ("arena", {"settings": {"extensions.metrics.a": "nothing"}}, "must be module:callable"),
        ("arena", {"settings": {"extensions.metrics.a": "absent:module"}}, "no module 'absent'"),
        ("arena", {"settings": {"extensions.metrics.a": lambda: 0}}, r"takes \(episode, spec\)"),
        (lambda: 3, {}, "gave a int"),
        (lambda: toy_worlds.Faulty("text"), {}, "has a Text"),
        (lambda: 3, {"settings": {"ray.address": "auto"}}, "nodes of a Ray cluster"),
        (functools.partial(print, threading.Lock()), {"settings": {"world.workers": 2}}, "can't be sent"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_workspace(world, options, message, tmp_path):
    with pytest.raises(prowl.ProwlError, match=message):
        prowl.train(world, tmp_path / "w", **options)
    assert not (tmp_path / "w").exists()


def test_a_worker_builds_a_lambda_that_it_is_sent(tmp_path):
    with in_memory.offering({"callable:lambda": lambda: toy_worlds.Echo()}):
        code = code_of(config := WorldConfig(name="callable:lambda"), tmp_path, shared_files=True)
    worker, before = Worker(), list(sys.path)
    worker.open(config, pickle.loads(pickle.dumps(code)))
    assert isinstance(worker._reference.env, toy_worlds.Echo)
    worker.close()
    sys.path[:] = before


def test_ppo_trained_in_the_pages_learned_world_is_scored_in_the_real_one(trained):
    with open_runtime(trained, preparing.choose(trained, None), print) as runtime:
        spent = ledger.spent(runtime.workspace)
        transfer.require_fit(runtime.spec)
        figures = transfer.measure(runtime, steps=1, episodes=2, gamma=0.9)
        assert figures["real_steps"] == spent == ledger.spent(runtime.workspace)
    assert figures["imagined_steps"] == 2048 and figures["imagined_return"] < 0
    assert -3300 < figures["mean_return"] != figures["random_mean_return"] < 0
    with pytest.raises(prowl.ProwlError, match="one agent"):
        transfer.require_fit(recorded("toy_worlds:Homing", 2)[0])


def test_rllib_samples_whole_episodes_from_the_pages_vector_environment(page):
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    runner = SingleAgentEnvRunner(config=page.names["config"])
    batch = runner.env.unwrapped.batch
    batch.max_cycles = 5
    episodes = [episode for episode in runner.sample(num_timesteps=200) if episode.is_done]
    runner.stop()
    assert batch.worlds == 16 and len(episodes) == 32 and {len(episode) for episode in episodes} == {5}


NOTEBOOK = """
import sys
sys.path.append({support!r})
import prowl, toy_worlds

class Mine(toy_worlds.Echo):
    def begin(self):
        print("the simulator's own noise")
        super().begin()

def stop(record):
    print(record.stage)
    raise InterruptedError

settings = {{"store.url": "folder"}}
prowl.train(Mine, "<b>", preset="smoke", settings=settings, callbacks=[stop])
"""


@pytest.mark.slow
def test_a_notebooks_class_plays_under_an_html_bar(tmp_path):
    from jupyter_client.manager import run_kernel

    messages = []
    with run_kernel(cwd=str(tmp_path)) as client:
        reply = client.execute_interactive(NOTEBOOK.format(support=str(SUPPORT)), output_hook=messages.append)
    assert reply["content"]["ename"] == "InterruptedError", reply["content"]["evalue"]
    contents = [message["content"] for message in messages]
    assert "".join(content.get("text", "") for content in contents) == "captures\n"
    shown = "".join(content["data"]["text/html"] for content in contents if "data" in content)
    assert "<progress" in shown and "callable:Mine" in shown and "&lt;b&gt;" in shown and "<b>" not in shown
    assert "the simulator's own noise" in (tmp_path / "<b>/logs/run.log").read_text()
