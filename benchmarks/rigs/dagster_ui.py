"""This module does what a person does in the Dagster UI, through the API that the UI itself calls."""

import json
import re
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.rigs.commands import Command, wait_for
from infra.errors import ServiceError
from infra.services import fetch

_REPOSITORY = {"repositoryLocationName": "pipelines.definitions", "repositoryName": "__repository__"}


class DagsterUi:
    def __init__(self, url: str, command: Command) -> None:
        self._url, self.command = url, command

    def launch(self, stages: Sequence[str]) -> str:
        selector = _REPOSITORY | {"jobName": "cycle", "assetSelection": [{"path": [stage]} for stage in stages]}
        query = "mutation($x: ExecutionParams!) {launchRun(executionParams: $x) {... on LaunchRunSuccess {run {id}}}}"
        return self._ask(query, {"selector": selector})["run"]["id"]

    def run(self, run_id: str) -> dict[str, Any]:
        return self._ask("query($x: ID!) {runOrError(runId: $x) {... on Run {status stepStats {stepKey}}}}", run_id)

    def statuses(self) -> list[str]:
        found = self._ask("query($x: Int) {runsOrError(limit: $x) {... on Runs {results {status}}}}", 10_000)
        return [result["status"] for result in found["results"]]

    def cancel(self, run_id: str) -> None:
        self._ask("mutation($x: String!) {terminateRun(runId: $x) {__typename}}", run_id)

    def switch_on(self, kind: str, name: str) -> None:
        """`kind` is "sensor" or "schedule"."""
        title = kind.title()
        query = f"mutation($x: {title}Selector!) {{start{title}({kind}Selector: $x) {{__typename}}}}"
        self._ask(query, _REPOSITORY | {f"{kind}Name": name})

    def _ask(self, query: str, value: Any) -> dict[str, Any]:
        body = json.dumps({"query": query, "variables": {"x": value}}).encode()
        request = urllib.request.Request(f"{self._url}/graphql", body, {"content-type": "application/json"})
        answer = json.loads(fetch(request, 120))
        if not (found := next(iter((answer.get("data") or {}).values()), None)):
            raise ServiceError(f"Dagster refused {query}: {answer}")
        return found


@contextmanager
def served(workspace: Path, output: Path) -> Iterator[DagsterUi]:
    command = Command(workspace, ["up", "--port", "0", "--console-port", "0"], output)
    try:
        wait_for(lambda: "Ctrl-C" in command.output or not command.running, 300, "`prowl up`")
        if not (address := re.search(r"Dagster UI: (\S+)", command.output)):
            raise ServiceError(f"`prowl up` failed: {command.output}")
        yield DagsterUi(address[1], command)
    finally:
        command.ctrl_c()
        command.wait(60)
