"""A trial is one fault in one stage, with the checks that every kind of fault must pass."""

import random
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.faults import audit
from benchmarks.faults.rig import START, Rig
from benchmarks.rigs.commands import Command, after_small_disk, wait_for
from prowl.workspace import ledger

RECOVERED, STOPPED = "recovered", "stopped"
_PAST_THE_PROBE = 30  # steps


class TooLate(Exception):
    """The stage ended before the fault came, so the trial doesn't count."""


@dataclass
class Trial:
    rig: Rig
    stage: str
    dice: random.Random
    settings: Sequence[str] = ()
    problems: list[str] = field(default_factory=list)
    outcome: str = ""
    said: str = ""

    def prepare(self, storage: Sequence[str] = (), settings: Sequence[str] = (), *, same_result: bool = True) -> None:
        """`settings` are those of every run. Unless they give the `same_result`, they get a clean run of their own."""
        self.settings, self.clean = settings, self.rig.clean(self.stage, () if same_result else settings)
        self.path = self.rig.before(self.stage, storage)
        self._first = self._at_fault = audit.step_counts(self.path)
        self._taken_first = self.rig.steps_taken

    def start(self, *, small_disk: bool = False) -> Command:
        self.command = self.rig.run(self.path, self.stage, self.settings, small_disk=small_disk)
        self._small_disk = small_disk
        return self.command

    def await_moment(self, *, at_work: bool = False) -> None:
        """Waits for a random moment of the stage, half the time soon after its first checkpoint or real steps.

        So small a stage is mostly start-up, where there is little to lose.
        """
        command, mark, seconds = self.command, f"- {self.stage} - STEP_", self.clean.seconds
        wait_for(lambda: self.stage == START or command.has_logged(f"{mark}START") or not command.running, 300, mark)
        if at_work or (self.dice.random() < 0.5 and self.stage not in (START, "promotion") and not self._small_disk):
            wait_for(lambda: self._is_at_work() or not command.running, 300, f"stage {self.stage} to get to work")
            seconds = 0.2 if at_work else min(seconds, 2)
        time.sleep(self.dice.uniform(0, seconds))
        if not self._small_disk:
            self._at_fault = audit.step_counts(self.path)
        if not command.running or command.has_logged(f"{mark}SUCCESS"):
            command.wait()
            raise TooLate

    def ends(self, *codes: int, saying: str = "") -> None:
        """The run must recover, if 0 is among the codes, or else stop with one line that says why."""
        code, output = self.command.wait(300), self.command.output
        if self._small_disk:
            after_small_disk(self.path)
        lines = [line for line in output.splitlines() if line.startswith(("Error:", "Interrupted."))]
        self.outcome, self.said = STOPPED if code else RECOVERED, " ".join(lines)
        clear = len(lines) == (code > 0) and (code <= 0 or saying in self.said) and "Traceback" not in output
        if code not in codes or not (clear or code == -signal.SIGKILL):
            self.problems.append(f"it exited with {code}, and said: {output[-600:]}")

    def carry_on(self) -> None:
        """The next run must finish the stage as if nothing had happened."""
        self.problems += audit.flaws(self.path)
        made = audit.contents(self.path) if self.stage == "promotion" else {}
        between, taken = audit.step_counts(self.path), self.rig.steps_taken
        self.rig.run(self.path, self.stage, self.settings).require_success()
        self.problems += [*audit.flaws(self.path), *audit.leftovers(self.path), *self._losses(between, taken)]
        if "stage promotion" not in made:  # if it had committed, that run went on to another cycle
            made = audit.contents(self.path)
        if differing := {key for key, _ in made.items() ^ self.clean.contents.items()}:
            self.problems.append(f"unlike an undisturbed run in: {', '.join(sorted(differing))}")

    def _is_at_work(self) -> bool:
        time.sleep(0.05)
        return self.rig.steps_taken > self._taken_first + _PAST_THE_PROBE or audit.has_checkpoint(self.path)

    def _losses(self, between: audit.StepCounts, taken_between: int) -> Iterator[str]:
        last, taken = audit.step_counts(self.path), self.rig.steps_taken
        if not self._at_fault.batches <= between.batches <= last.batches:
            yield "stored episodes were lost"
        if extra := taken - taken_between - (last.stored - between.stored) - (last.unkept - between.unkept):
            yield f"the next run took {extra} steps that it didn't store"
        overcharge = last.counted - self._first.counted - (taken - self._taken_first)
        if not 0 <= overcharge <= 2 * ledger.BLOCK:
            yield f"the ledger is out by {overcharge} steps"
