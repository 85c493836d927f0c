"""What the launchpad opens with, applies and refuses."""

import dagster as dg
import pytest
import yaml
from dagster._config import validate_config_from_snap
from harness import cycle_job

from pipelines import launchpad, webserver
from prowl.config.layers import Choices
from prowl.errors import ConfigError
from prowl.workspace import Record

CAPPED = Choices("smoke", {"budget": {"real_steps": 14000}, "finetune": {"learning_rate": 1e-5}})


def opened(choices, path):
    text = launchpad.opening_text(choices, path)
    return dg.validate_run_config(cycle_job(), yaml.safe_load(text))["resources"]["settings"]["config"]


def refusal_of(settings, **options):
    root, config = cycle_job().run_config_schema.config_type, {"resources": {"settings": {"config": settings}}}
    result = webserver.validate(validate_config_from_snap, root.schema_snapshot, root.key, config, **options)
    return None if result.success else result.errors[0].message


def test_it_opens_with_the_workspaces_choices(smoke, tmp_path):
    shown = opened(Record.read(smoke).choices, tmp_path)
    assert (shown["preset"], shown["world"]) == ("smoke", {"name": "mpe2.simple_tag_v4"})
    assert shown["promotion"] == {"mode": "manual"} and "model" not in shown


def test_a_launch_applies_only_the_lines_that_were_changed(tmp_path):
    shown = opened(CAPPED, tmp_path)
    assert launchpad.read(shown, tmp_path) == (None, {})
    typed = shown | {"preset": "full", "finetune": {"learning_rate": "1e-5", "steps": 7}}
    assert launchpad.read(typed, tmp_path) == ("full", {"finetune": {"steps": 7}})


def test_a_deleted_line_and_another_workspaces_text_are_refused(tmp_path):
    shown = opened(CAPPED, tmp_path)
    with pytest.raises(ConfigError, match="opened for another workspace"):
        launchpad.read(shown, tmp_path / "other")
    del shown["budget"]
    with pytest.raises(ConfigError, match=r"Deleting budget\.real_steps doesn't reset it"):
        launchpad.read(shown, tmp_path)
    del shown["opened_as"]
    assert launchpad.read(shown, tmp_path)[0] == "smoke"


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"finetune": {"steps": -5}}, "finetune.steps must be from"),
        ({"promotion": {"mode": "manul"}}, "manul"),
        ({"finetune": {"learning_rate": "fast"}}, "must be a number"),
        ({"automation": {"timezone": "Europe/Berlim"}}, "time zone"),
        ({"automation": {"cron": "0 0 30 2 *"}}, "a time that never comes"),
        ({"finetune": {"gpu": True, "ranks": 999}}, "finetune.gpu asks for 999 GPUs"),
        ({"budget": {"real_steps": None}, "finetune": {"learning_rate": "1e-4"}}, None),
    ],
)
def test_it_refuses_what_a_run_would(settings, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    assert refusal in refusal_of(settings) if refusal else refusal_of(settings) is None


def test_it_refuses_a_cap_below_what_is_spent(smoke, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(smoke))
    assert "has already spent" in refusal_of({"budget": {"real_steps": 500}})


@pytest.mark.slow
def test_a_launch_of_a_mistyped_world_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    assert "Did you mean CartPole-v1?" in refusal_of({"world": {"name": "CartPol-v1"}}, launching=True)
    assert refusal_of({"world": {"name": "CartPole-v1"}}, launching=True) is None
