"""The compile loop and its client, driven through a scripted endpoint."""

import json

import pytest
from harness import prowl, prowl_json, runtime
from recordings import SPEC, bring, rows, saved
from scripted_endpoint import (
    CASE,
    CORRIDOR,
    LEAKY_STEP,
    REWARD,
    ROBOT,
    RULES,
    STEP,
    Raw,
    code,
    completion,
    scripted_endpoint,
)

from benchmarks.compile.command import measure
from infra.errors import Refused
from pipelines.definitions import defs
from prowl.compiling.endpoint import EndpointError
from prowl.compiling.requests import Request, run_request
from prowl.config.layers import Choices
from prowl.config.reading import read_overrides
from prowl.errors import ConfigError
from prowl.operations import decisions
from prowl.stages import base
from prowl.workspace import catalogue, models, open_workspace

KEY = "sk-not-a-real-key-123"


@pytest.fixture(autouse=True)
def unconfigured(monkeypatch):
    for name in ("PROWL_LLM_URL", "PROWL_LLM_MODEL", "PROWL_LLM_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def compiled(workspace, *settings, request=None, **script):
    with scripted_endpoint(**CORRIDOR | script) as (url, requests):
        given = [f"llm.url={url}", "store.url=folder", "compile.check_steps=300", "compile.method=functions", *settings]
        layers = [read_overrides(given)]
        return run_request(
            workspace, request or Request("corridor", "A robot walks a corridor."), layers, print
        ), requests


def asked(requests, job):
    return [each["messages"][-1]["content"] for each in requests if each["job"] == job]


def test_a_faulty_program_is_caught_repaired_and_accepted(tmp_path):
    (tmp_path / "notes.md").write_bytes("The corridor has a wall at zéro.".encode("utf-16"))
    script = CORRIDOR | {
        "step": [LEAKY_STEP, code(STEP)],
        "reset": [Raw(500, f"bad key {KEY}", {"Retry-After": "0"}), *CORRIDOR["reset"]],
    }
    workspace = tmp_path / "workspace"
    with scripted_endpoint(**script) as (url, requests):
        command = ("compile", "--name", "corridor", "A robot walks.", "--doc", "notes.md", "store.url=folder", "--json")
        done = prowl(workspace, *command, PROWL_LLM_URL=url, PROWL_LLM_API_KEY=KEY)
    version = json.loads(done.stdout)
    assert [(each["passed"], each["checks"]["bounds"]) for each in version["trail"]] == [
        (False, "failed"),
        (True, "passed"),
    ]
    assert version["trail"][1]["rewrote"] == ["step"] and version["aliases"] == ["champion", "latest"]
    assert version["specification"]["assumptions"] and version["metrics"]["tests"] == 3
    assert "is -1, outside its bounds" in asked(requests, "step")[1] and "zéro" in asked(requests, "specify")[0]
    assert {each["key"] for each in requests} == {f"Bearer {KEY}"} and KEY not in done.stdout + done.stderr
    assert not [each for each in workspace.rglob("*") if each.is_file() and KEY.encode() in each.read_bytes()]

    assert "passed its checks" in prowl(workspace, "models", "show", "compiled:corridor@champion").stdout
    prowl(workspace, "models", "export", "compiled:corridor@v1", "out")
    again = prowl_json(workspace, "compile", "--name", "corridor", "--check", "out/world.py", "--tests", "out/tests.py")
    assert (again["version"], again["passed"], again["digest"], again["metrics"]["tests"]) == (
        2,
        True,
        version["digest"],
        3,
    )


def test_a_fixed_start_needs_no_model_to_write_it(tmp_path):
    robot = ROBOT | {"properties": [ROBOT["properties"][0] | {"start": 2}]}
    version, requests = compiled(tmp_path, specify=[{"entities": [robot], **RULES}])
    assert version["passed"] and not asked(requests, "reset")
    assert 'return {"robot": {"x": 2}}' in version["trail"][0]["source"]


def test_unit_tests_and_the_tester_drive_repairs(tmp_path):
    objection = {"problems": [{"step": 1, "function": "step", "problem": "It ought to slide."}]}
    rewards = [code(REWARD.replace("return 1", "return 5")), code(REWARD)]
    steps = [code(STEP), code(STEP.replace("max(0,", "max(0 * 1,"))]
    version, requests = compiled(
        tmp_path, reward=rewards, step=steps, tester=[{"problems": []}, objection, {"problems": []}]
    )
    assert [each["rewrote"] for each in version["trail"][1:]] == [["reward"], ["step"]] and version["best"] == 2
    assert 'must be {"robot": 1}' in asked(requests, "reward")[1] and "ought to slide" in asked(requests, "step")[1]


@pytest.mark.parametrize("others_agree", [True, False])
def test_programs_written_afresh_decide_between_a_program_and_a_wrong_test(others_agree, tmp_path):
    rewards = [code(REWARD), code(REWARD.replace("return 1", "return 2 - 1" if others_agree else "return 3"))]
    wrong = [{"tests": [CASE | {"rewards": {"robot": 7}}]}]
    version, _ = compiled(tmp_path, "compile.repairs=0", "compile.samples=3", tests=wrong, reward=rewards)
    assert version["passed"] == others_agree == any("overruled" in note for note in version["notes"])


@pytest.mark.parametrize(
    ("line", "report"),
    [("while True: pass", "time limit"), ("x = [0] * 10**9", "memory limit"), ("open('notes.txt')", "no files")],
)
def test_one_that_loops_hoards_or_opens_a_file_is_stopped_and_never_usable(line, report, tmp_path):
    bad = code(STEP.replace("):\n", f"):\n    {line}\n"))
    version, _ = compiled(tmp_path, "compile.repairs=2", step=[bad])
    assert (
        not version["passed"] and len(version["trail"]) == 3 and report in version["trail"][0]["problems"][0]["message"]
    )
    with open_workspace(tmp_path) as workspace:
        assert workspace.world_name == "arena"
        for name in ("compiled:corridor", "compiled:corridor@v1"):
            with pytest.raises(Refused, match="failed its checks"):
                catalogue.usable(workspace, name)
        with pytest.raises(Refused, match="failed its checks"):
            decisions.promote(workspace, "compiled:corridor@v1", force=True, reason="please")


def test_a_worse_repair_isnt_kept_and_a_failing_endpoint_only_ends_the_repairs(tmp_path):
    rewards = [
        code(REWARD.replace("return 1", "return 5")),
        code(REWARD.replace("return 1", "return 1 / 0")),
        Raw(401, "no"),
    ]
    version, _ = compiled(tmp_path, "compile.require_tests=false", reward=rewards)
    assert (version["best"], version["passed"], len(version["trail"])) == (0, True, 2) and "401" in version["notes"][0]


def test_the_client_gets_past_each_passing_trouble(tmp_path):
    troubles = [
        Raw(429, "slow down", {"Retry-After": "0"}),
        Raw(400, "Unsupported parameter: max_tokens"),
        Raw(200, "<html>"),
        completion('{"entities": [{"na', "length"),
        Raw(delay=1),
        "I would rather not.",
    ]
    cut = completion("```python\ndef step(state, actions):\n    return state", "length")
    version, requests = compiled(
        tmp_path, "llm.timeout_s=0.3", specify=[*troubles, *CORRIDOR["specify"]], step=[cut, code(STEP)]
    )
    assert version["passed"] and len(version["trail"]) == 1
    assert "cut off" in asked(requests, "specify")[4] and "one JSON object" in asked(requests, "specify")[6]
    assert (requests[0]["max_tokens"], requests[-1]["max_completion_tokens"], requests[0]["key"]) == (
        16384,
        16384,
        None,
    )


@pytest.mark.parametrize(
    ("setting", "reply", "message"),
    [
        ("llm.total_tokens=1500", CORRIDOR["specify"][0], "limit of 1,500 tokens"),
        ("llm.retries=1", Raw(503, "busy", {"Retry-After": "0"}), "answered 503"),
        ("llm.retries=1", "no", "no usable specification"),
        ("llm.retries=3", Raw(307, "", {"Location": "/elsewhere"}), "answered 307"),
    ],
)
def test_it_gives_up_by_name_and_registers_nothing(setting, reply, message, tmp_path):
    with pytest.raises(EndpointError, match=message):
        compiled(tmp_path, setting, specify=[reply])
    with open_workspace(tmp_path) as workspace:
        assert not models.listing(workspace)


def test_with_no_endpoint_it_says_how_and_contacts_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="export PROWL_LLM_URL"):
        patch.setattr("socket.socket.connect", lambda *_: pytest.fail("it connected"))
        run_request(tmp_path / "workspace", Request("a", "A world."), [], print)
    assert not (tmp_path / "workspace").exists()
    assert {each["key"] for each in compiled(tmp_path / "workspace")[1]} == {None}  # OpenAI's key isn't for this host


WALK = """def step(state, actions):
    for name in state:
        state[name]["x"] += {"left": -STRIDE, "stay": 0, "right": STRIDE}[actions[name]]
        state[name]["energy left"] -= 0.5
    return state"""


def test_captures_ground_the_repairs(tmp_path):
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows(40, 8), SPEC))
    with runtime(workspace) as opened:
        base.captures(opened, 0), base.base_world_model(opened, 0)
    version, requests = compiled(
        workspace,
        "compile.tests=0",
        specify=[RULES | {"ends": ""}],
        reset=[code('def reset():\n    return {name: {"x": 0, "energy left": 10} for name in ENTITIES}')],
        step=[code(f"STRIDE = {each}\n{WALK}") for each in (1, 0.25)],
        reward=[code('def reward(before, actions, after, agent):\n    return -abs(after[agent]["x"])')],
    )
    assert [each["accuracy"] < 0.3 for each in version["trail"]] == [True, False] and version["passed"]
    assert (
        "Recorded: " in asked(requests, "step")[1]
        and '"李雷": ["left", "stay", "right"]' in asked(requests, "specify")[0]
    )
    found = version["grounding"]
    assert (found["steps"], found["held_out"], found["program"]["accuracy"]) == (24, True, 1)
    assert found["neural"]["version"] == "world_model@v1" and found["neural"]["error"] > found["program"]["error"]


def test_it_is_a_dagster_job(tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    config = {"ops": {"write_and_check": {"config": {"name": "corridor", "description": "A robot walks."}}}}
    with scripted_endpoint(**CORRIDOR) as (url, _):
        monkeypatch.setenv("PROWL_LLM_URL", url)
        run = defs.resolve_job_def("compile").execute_in_process(config)
    with open_workspace(tmp_path) as workspace:
        assert catalogue.usable(workspace, "compiled:corridor").lineage["dagster_run"] == run.run_id


def test_the_benchmark_tells_before_from_after_repair_and_hides_its_checks():
    with scripted_endpoint(**CORRIDOR | {"step": [LEAKY_STEP, code(STEP)]}) as (url, requests):
        figures = measure(Choices().updated(None, {"llm": {"url": url}}).resolve(), ["corridor"], 1, print)["figures"]
    assert [figures[each] for each in ("runs_without_repair", "right_without_repair", "runs", "right")] == [0, 0, 1, 1]
    assert "def step(s, a)" not in json.dumps(requests)
