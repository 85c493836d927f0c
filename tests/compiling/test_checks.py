"""The sandbox and the fixed checks."""

import os
import re
import socket

import psutil
import pytest
from harness import REPOSITORY

from benchmarks.compile.command import difference, tasks
from prowl.compiling import checks
from prowl.compiling.loop import evaluate_candidate
from prowl.config.schema import CompileConfig

GOOD = tasks()["corridor"]["behaviour"]
EXAMPLES = sorted((REPOSITORY / "examples/compiled").glob("*.py"))


def stepping(*lines):
    return GOOD.replace("def step(s, a):\n", "def step(s, a):\n" + "".join(f"    {each}\n" for each in lines))


FAULTY = {
    "runs step time limit": stepping("while True: pass"),
    "runs step time limit of 1 s": stepping(
        "while True:", "    try:", "        while True: pass", "    except BaseException: pass"
    ),
    "runs the.module time limit": GOOD + "while True: pass",
    "runs step memory limit": stepping("hoard = []", "while True: hoard.append('x' * 10**6 + str(len(hoard)))"),
    "runs step RecursionError": stepping("step(s, a)"),
    "runs step sandbox has no files": stepping("import os", "os.environ['HOME']"),
    "runs step ZeroDivisionError.*1 / 0": stepping("1 / 0"),
    "runs the.module SyntaxError": GOOD + "def (",
    "runs reward missing": GOOD.replace("def reward", "def prize"),
    "runs done missing": GOOD.replace("def done(s):\n    return", "done = lambda s:"),
    "unit_test the.module plain": GOOD + "async def test_it():\n    assert False",
    "spaces the.module MAX_STEPS": GOOD.replace("= 40", "= 10**9"),
    "spaces step just the keys": stepping("s['robot']['y'] = 1"),
    "spaces step whole number": stepping("s['robot']['x'] -= 0.5"),
    "spaces reward finite number": GOOD.replace("int(done(s))", "float('nan')"),
    "bounds step outside its bounds": GOOD.replace("max(0, ", "("),
    "repeatable reward same seed": GOOD.replace("int(done(s))", "SEEN.append(1) or len(SEEN)") + "SEEN = []",
    "ends done never true": GOOD.replace("== 9", "== 10")
    .replace("max(0, ", "min(9, max(0, ")
    .replace("else -1))", "else -1)))"),
    "ends done before the first step": GOOD.replace("== 9", "< 9"),
    "actions_matter step never changed": GOOD.replace("else -1", "else 1"),
    "reward_reachable reward in all": GOOD.replace("int(done(s))", "0"),
}


@pytest.mark.parametrize("expected", FAULTY)
def test_each_fault_is_caught_and_blamed(expected):
    before = len(psutil.Process().children())
    candidate = evaluate_candidate(FAULTY[expected], "", CompileConfig(check_steps=300), None)
    first = candidate.problems[0]
    assert not candidate.passed and re.match(
        expected.replace(" ", ".*"), f"{first.check} {first.function} {first.message}"
    )
    assert len(psutil.Process().children()) == before


def test_a_program_reaches_no_file_or_socket(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden words")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for line in (
            f"raise ValueError(open({str(secret)!r}).read())",
            f"open({str(tmp_path / 'made')!r}, 'w').write('x')",
            f"import pathlib; raise ValueError(pathlib.Path({str(secret)!r}).read_text())",
            f"import socket; socket.create_connection({listener.getsockname()})",
        ):
            (problem,) = checks.try_program(stepping(line), 100).problems
            assert "sandbox has no files" in problem.message and "hidden" not in problem.message
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert os.listdir(tmp_path) == ["secret"]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda each: each.stem)
def test_the_examples_pass(file):
    candidate = evaluate_candidate(file.read_text(), "", CompileConfig(), None)
    assert candidate.passed and candidate.tests and not candidate.problems


@pytest.mark.parametrize("name", tasks())
def test_the_benchmarks_behaviours_pass_and_tell_a_wrong_program(name):
    behaviour = tasks()[name]["behaviour"]
    assert not checks.try_program(behaviour, 500).problems
    assert difference(behaviour, behaviour) is None
    assert "The right step" in difference(
        behaviour.replace("def reward(", "def reward(*given):\n    return abs(paid(*given)) // 2\ndef paid("), behaviour
    )
