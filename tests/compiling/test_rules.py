"""Compiling sentence by sentence: what Prowl derives itself, and how it decides between the model's answers."""

import pytest
from scripted_endpoint import CORRIDOR, scripted_endpoint

from benchmarks.compile.command import difference, measure, tasks
from prowl.compiling.client import BadReply
from prowl.compiling.rules import choosing, declaring, readings, sentences
from prowl.compiling.rules.parsing import Parser
from prowl.config.layers import Choices

WORLDS = tasks(development=True)
SNAIL = {
    "outline": ["snail can climb, slip\nsnail has height from 0 to 10, start 0"],
    "It": ['if action == "climb": height += 2\nif action == "slip": height -= 1'],
    "Reaching": ["if height == 10: reward = 5; done = True"],
    "Any": ["else: reward = -1"],
}
ANSWERS = {
    "snail": [reply for (reply,) in SNAIL.values()],
    "sled": [
        "sled can push, drag\nsled has position from 0 to 15, start 0\nsled has speed from 0 to 3, start 0",
        'if action == "push": speed += 1\nif action == "drag": speed -= 1',
        "position += speed",
        "reward = -1",
        "if position == 15: done = True",
    ],
    "hunters": [
        "ada, ben can stag, hare\nada, ben have meat from 0 to 40, start 0",
        'if action == "stag" and other.action == "stag": meat += 5',
        'if action == "hare": meat += 2',
        "reward = change(meat)",
    ],
    "meadow": [
        "goat_0, goat_1, goat_2 can graze, doze\nmeadow has grass from 0 to 20, start 12\n"
        "goat_0, goat_1, goat_2 have weight from 0 to 30, start 0",
        'if action == "graze": weight += 1; grass -= 2',
        "grass += 3",
        'if action == "graze": reward = 1',
        "if grass <= 4: done = True",
    ],
}


def snail(steps=0, method="rules", **script):
    with scripted_endpoint(**CORRIDOR | SNAIL | script) as (url, requests):
        settings = {"llm": {"url": url}, "compile": {"method": method, "check_steps": 300, "repairs": 0}}
        (row,) = measure(Choices().updated(None, settings).resolve(), ["snail"], 1, print, steps, True)["worlds"]
    return row, [request["job"] for request in requests]


@pytest.mark.parametrize("name", ANSWERS)
def test_right_rules_make_the_right_program(name):
    (outlined, *answers), description = ANSWERS[name], WORLDS[name]["description"]
    outline = declaring.read(outlined, description)
    pairs = zip(answers, sentences.with_rules(description, outline), strict=True)
    chosen = [readings.read(answer, sentence, outline) for answer, sentence in pairs]
    assert [reading.faults for reading in chosen] == [[]] * len(chosen)
    assert difference(choosing.source_of(outline, chosen), WORLDS[name]["behaviour"]) is None


@pytest.mark.parametrize("line", ["import os", "height = open('x')", "depth += 1", "height /= 0", "while True: pass"])
def test_nothing_outside_the_language_is_a_rule(line):
    outline = declaring.read(ANSWERS["snail"][0], WORLDS["snail"]["description"])
    with pytest.raises(BadReply):
        Parser(outline.declared).rules(line)


def test_a_reading_that_leaves_out_a_number_loses_to_those_that_agree():
    row, jobs = snail(It=['if action == "climb": height += 2', *SNAIL["It"]])
    assert row["kept"]["right_and_accepted"] and (jobs.count("It"), jobs.count("Any")) == (3, 2)


def test_a_sentence_on_which_no_samples_agree_refuses_the_world():
    row, _ = snail(Any=[f"else: reward = {' + '.join(['-1'] * count)}" for count in range(1, 6)])
    assert row["kept"]["right"] and not row["kept"]["accepted"] and "No two samples agreed" in row["problems"][0]


def test_recordings_overrule_samples_that_agree_and_need_no_outline():
    wrong = ["else: reward = -1 - 1"] * 2
    assert snail(Any=wrong)[0]["kept"]["accepted_but_wrong"]
    row, jobs = snail(300, Any=[*wrong, *SNAIL["Any"]])
    assert row["kept"]["right_and_accepted"] and "outline" not in jobs


def test_recordings_mend_a_sign_but_a_world_that_misses_any_step_is_refused():
    assert snail(300, Any=["else: reward = 1"])[0]["kept"]["right_and_accepted"]
    assert not snail(300, Any=["else: reward = 2"])[0]["kept"]["accepted"]


def test_what_a_model_invents_as_it_runs_on_is_left_out_of_the_outline():
    lines = ["north, south can row, drift", "north, south have distance from 0 to 9, start 0"]
    lines += [
        f"{owner} {name} from 0 to 9, start 0" for owner, name in (("north has", "row"), ("rowers have", "distance"))
    ]
    outline = declaring.read("\n".join(lines), WORLDS["rowers"]["description"])
    assert outline.starts == [{"north": {"distance": 0}, "south": {"distance": 0}}]


def test_by_default_functions_are_written_only_if_the_rules_fail():
    assert "specify" not in snail(method="auto")[1]
    assert "specify" in snail(method="auto", Any=["pass"])[1]
