import json

import pytest

from prowl.config.layers import Choices, refuse_changes
from prowl.config.presets import PRESETS
from prowl.config.reading import read_file, read_overrides
from prowl.config.text_files import MAX_FILE_BYTES
from prowl.errors import ConfigError
from prowl.workspace import budget

FILE = "cycles: 7\nfinetune:\n  learning_rate: 1e-4\nworld:\n  kwargs:\n    label: café\n"


def choices(*overrides, preset=None):
    return Choices().updated(preset, read_overrides(overrides))


def from_file(tmp_path, data):
    (tmp_path / "settings.yaml").write_bytes(data)
    return read_file(tmp_path / "settings.yaml")


def test_each_layer_overrides_the_last(tmp_path):
    config = Choices().updated("smoke", from_file(tmp_path, FILE.encode()), read_overrides(["cycles=9"])).resolve()
    assert (config.cycles, config.finetune.learning_rate, config.agents.seats, config.seed) == (9, 1e-4, 256, 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid_and_affordable(preset):
    config = choices(preset=preset).resolve()
    budget.require_enough(config)
    assert budget.captures(config) + config.cycles * budget.MIN_CYCLE <= budget.total(config)


@pytest.mark.parametrize(
    "data",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        f"```yaml\n{FILE}```\n".encode(),
        FILE.encode("cp1252"),
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("  ", "\t").encode(),
        FILE.replace("finetune:\n  ", "finetune.").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    assert from_file(tmp_path, data) == {
        "cycles": 7,
        "finetune": {"learning_rate": 1e-4},
        "world": {"kwargs": {"label": "café"}},
    }


def test_values_are_typed_by_the_schema():
    config = choices(
        "world.name=no", "world.adapter=0010", "budget.real_steps=2.5e4", "seed=010", "agents.entropy=1e-4"
    ).resolve()
    assert (config.world.name, config.world.adapter) == ("no", "0010")
    assert (config.budget.real_steps, config.seed, config.agents.entropy) == (25_000, 10, 1e-4)
    kwargs = (
        choices("world.kwargs={a: 1e-4, b: no, c: [1, true], d: '3'}", "world.kwargs.e.f=-2").resolve().world.kwargs
    )
    assert kwargs == {"a": 1e-4, "b": "no", "c": [1, True], "d": "3", "e": {"f": -2}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("cylces=3", "Did you mean cycles"),
        ("real_steps=3", "Did you mean budget.real_steps"),
        ("cycles=three", "whole number"),
        ("cycles=2.5", "whole number"),
        ("cycles=true", "whole number"),
        ("cycles=0", "from 1 to"),
        ("cycles", "key=value"),
        ("budget.real_steps=25,000", "thousands separator"),
        ("budget.real_steps=25.000", "two numbers"),
        ("finetune.learning_rate=.nan", "must be a number"),
        ("finetune.learning_rate=inf", "must be a number"),
        ("finetune.zero_stage=4", "from 0 to 3"),
        ("world=tag", "group of settings"),
        ("world.kwargs.gravity=nan", "NaN"),
        ("world.kwargs.deep=" + "[" * 20 + "]" * 20, "limits"),
        ("promotion.mode=never", "auto or manual"),
        ("store.url=ftp://host", "store.url must be"),
        ("seed=${oc.env:PROWL_TEST_UNSET}", "PROWL_TEST_UNSET"),
    ],
)
def test_a_bad_setting_is_refused_by_name(override, message):
    with pytest.raises(ConfigError, match=message):
        choices(override).resolve()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"cycles: 1\ncycles: 2\n", "set twice"),
        (b"cycles: [1\n", "line 2"),
        (b"world:\n\tname: a\n  adapter: none\n", "tabs and spaces"),
        (b"- cycles\n", "key: value"),
        (b"\x89PNG\x00\x01\x02", "text file"),
        (b"#" * (MAX_FILE_BYTES + 1), "limit"),
        (b"world:\n  kwargs:\n    loop: &loop [*loop]\n", "limits"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, data, message):
    with pytest.raises(ConfigError, match=f"settings.yaml.*{message}"):
        from_file(tmp_path, data)


def test_secrets_are_not_saved(monkeypatch):
    monkeypatch.setenv("SIM_KEY", "hunter2")
    chosen = choices("world.kwargs.api_key=${oc.env:SIM_KEY}", "registry.url=postgresql://me:hunter2@localhost/db")
    assert chosen.resolve().world.kwargs == {"api_key": "hunter2"}
    assert "hunter2" not in json.dumps([chosen.to_save().settings, chosen.shown()])
    for override in ("world.kwargs.api_key=hunter2", "store.url=s3://me:hunter2@bucket"):
        with pytest.raises(ConfigError) as refusal:
            choices(override).resolve()
        assert "hunter2" not in str(refusal.value)


def test_a_begun_workspace_keeps_its_world_and_sizes():
    saved = choices(preset="smoke").to_save()

    def change(*overrides, preset=None):
        refuse_changes(saved.resolve(), saved.updated(preset, read_overrides(overrides)).resolve(), "minio")

    change("cycles=5", "store.url=minio", preset="full")
    for override in (
        "world.name=CartPole-v1",
        "world.kwargs.num_good=2",
        "model.width=48",
        "seed=1",
        "store.url=folder",
    ):
        with pytest.raises(ConfigError, match="has begun"):
            change(override)
