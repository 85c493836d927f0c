"""`prowl run` ends with this summary, and `prowl status` prints it."""

import shlex
from typing import Any

from rich.console import Console

from prowl.cli.output import cell, table
from prowl.operations.metrics import variant_figures
from prowl.paths import workspace_path

_COLUMNS = {
    "real_steps": "real\nsteps",
    "model_error": "model\nerror",
    "base_error": "base\nerror",
    "failures": "failures\nmined",
    "imagined_return": "imagined\nreturn",
    "real_return": "real\nreturn",
    "failed_share": "share that\nfailed",
    "baseline_return": "baseline's\nreturn",
    "suspects": "unconfirmed\nsuspects",
    "rating": "league\nrating",
}
_OPTIONAL = ("failed_share", "baseline_return", "suspects", "rating")
_REAL = ("real_steps", "real_return")


def show_status(console: Console, status: dict[str, Any]) -> None:
    steps = status["real_steps"]
    console.print(f"\n{status['world']} in {status['workspace']} (store: {status['store']})\n")
    if trust := status.get("trust"):
        show_verdict(console, trust)
        console.print()
    elif status["champions"]:
        console.print("These champions have no verdict yet. `prowl report` gives one.\n")
    cycles = [cycle for cycle in (status["base"], *status["cycles"]) if cycle]
    optional = _OPTIONAL if status["has_reference"] else (*_OPTIONAL, *_REAL, "imagined_return")
    keys = [key for key in _COLUMNS if key not in optional or any(cycle[key] for cycle in cycles)]
    rows = [
        (
            cycle["id"] or "base",
            *(cycle[key] for key in keys),
            cycle["promotion"] if cycle["state"] == "complete" else "unfinished",
        )
        for cycle in cycles
    ]
    console.print(table(("cycle", *(_COLUMNS[key] for key in keys), "promotion"), rows))
    console.print(
        "\nErrors are after 10 open-loop steps, on the validation episodes of that time: compare along a row."
    )
    limits = " or ".join(map(str, sorted({cycle["episode_limit"] for cycle in cycles if cycle["episode_limit"]})))
    if limits:
        console.print(f"Returns are per agent, with the cycle's agents in every seat, over at most {limits} steps.")
    if "failed_share" in keys:
        console.print("The simulator failed in that share of the evaluation episodes. Returns are those of the rest.")
    if status["base"] and "flagged" in status["base"]["promotion"].values():
        console.print("Flagged: a first version that wasn't shown to beat a trivial baseline.")
    if status["has_reference"]:
        console.print(
            f"Real steps: {steps['budgeted']:,} of a budget of {steps['budget']:,}, and {steps['test']:,} for tests."
        )
    else:
        skipped = status["base"] and status["base"]["skipped"]
        console.print(skipped or "There is no reference: returns are imagined, and nothing has confirmed them.")
    if (imported := status["imported"])["steps"]:
        waiting = f", of which {imported['waiting_steps']:,} wait for a cycle" if imported["waiting_steps"] else ""
        console.print(f"Imported captures: {imported['steps']:,} steps{waiting}.")
    if fork := status.get("fork"):
        console.print(f"The base is a fork of {cell(fork['source'])}, with {fork['steps']:,} steps outside the budget.")
    console.print(
        "Champions: " + (", ".join(f"{name}@v{number}" for name, number in status["champions"].items()) or "none yet")
    )
    if test := status["test"]:
        console.print(
            f"On {test['episodes']} test episodes, agents@v{test['agents']} got {_inline(test['real_return'])}."
            f"{_failures(test.get('failed_share'))}\n"
            f"On them world_model@v{test['world_model']} had an error of {cell(test['error'])}, "
            f"and the base model of {cell(test['base_error'])}."
        )
        if test.get("baseline_return"):
            failed = _failures(test.get("baseline_failed_share"))
            console.print(f"On the same seeds the baseline got {_inline(test['baseline_return'])}.{failed}")
    if variants := status.get("variants"):
        _show_variants(console, variants)
    if stall := status.get("stall"):
        console.print(f"\n{stall['finding']}\n{cell(stall['cause'])}\n{stall['advice']}")
    here = (
        "" if status["workspace"] == str(workspace_path(None)) else f" --workspace {shlex.quote(status['workspace'])}"
    )
    mined = [cycle["id"] for cycle in status["cycles"] if cycle["failures"]]
    console.print("\nNext:")
    for command, purpose in (
        ("report FILE.html", "how far to trust the learned world, as a page"),
        *([("failures explain", "what the model gets wrong")] if mined else []),
        *([(f"failures show {mined[-1]}", "its worst episodes")] if mined else []),
        *([("suspects list", "what to record next")] if any(cycle["suspects"] for cycle in cycles) else []),
        ("models list", "versions and champions"),
        ("up", "the console and the Dagster UI"),
        *([] if status["base"] and status["base"]["skipped"] else [("play", "play in the learned world")]),
    ):
        console.print(f"  {f'prowl {command}{here}':<{26 + len(here)}}{purpose}")


def show_verdict(console: Console, trust: dict[str, Any]) -> None:
    console.print(trust["headline"], style="bold")
    for reason in trust["reasons"]:
        console.print(f"  - {cell(reason)}")


def show_scores(console: Console, scores: dict[str, Any]) -> None:
    from prowl.operations.trust.estimates import Estimate

    rows = scores | variant_figures(scores.get("by_variant", {}))
    if gaps := rows.get("gap"):
        rows["gap"] = {team: str(Estimate(**gap)) for team, gap in gaps.items()}
    console.print(table(("figure", "value"), (row for row in rows.items() if row[0] not in ("by_variant", "played"))))
    console.print("\nEpisodes, worst first")
    played = ((str(one["seed"]), one["return"], one["steps"], one["ending"]) for one in scores["played"])
    console.print(table(("seed", "return", "steps", "ending"), played))


def repair_line(repair: dict[str, Any]) -> str:
    before, after = repair["before"], repair["after"]
    rules = ", ".join(f"{finding['rule']} {finding['verdict']}" for finding in repair["findings"])
    return (
        f"world_model@v{repair['version']}, after {repair['real_steps']:,} real steps: {repair['outcome']} ({rules}).\n"
        f"The held-out episodes ({repair['episodes']}, of up to {repair['longest_episode']} steps) "
        f"have a real return of {_inline(repair['real_return'])}."
        f"{_failures(repair['failed_share'])}\n"
        f"The imagined return went from {_inline(before['imagined_return'])} to {_inline(after['imagined_return'])}, "
        f"and the regret from {cell(before['regret'])} to {cell(after['regret'])}."
    )


def _failures(share: float | None) -> str:
    return f" The simulator failed in {share:.0%} of them, which that return leaves out." if share else ""


def _show_variants(console: Console, variants: dict[str, dict[str, Any]]) -> None:
    headers = (
        "variant",
        "mining\nsteps",
        "failures\nmined",
        "latest\nregret",
        "test\nepisodes",
        "test\nerror",
        "test\nreturn",
    )
    rows = [
        (
            name,
            *(figures[key] for key in ("mining_steps", "failures", "regret")),
            *((figures["test"] or {}).get(key) for key in ("episodes", "error", "real_return")),
        )
        for name, figures in variants.items()
    ]
    console.print()
    console.print(table(headers, rows))


def cycle_line(cycle: dict[str, Any]) -> str:
    exploits = f" ({cycle['exploits']} of them exploits)" if cycle["exploits"] else ""
    side = "imagined" if cycle["imagined_return"] and not cycle["real_return"] else "real"
    played = "no agents" if cycle["skipped"] else f"{side} return {_inline(cycle[f'{side}_return'])}"
    if not (cycle["skipped"] or cycle[f"{side}_return"]):
        played = "no whole evaluation episode"
    played += f" (the simulator failed in {cycle['failed_share']:.0%} of the episodes)" if cycle["failed_share"] else ""
    return (
        f"Cycle {cycle['id']} complete: {cycle['failures']} failures mined{exploits}, "
        f"model error {cell(cycle['model_error'])} (base {cell(cycle['base_error'])}), "
        f"{played}; {_inline(cycle['promotion'])}."
    ) + _adversary_line(cycle["adversary"])


def _adversary_line(found: dict[str, Any] | None) -> str:
    if not found or found["yield"] is None:  # It didn't play.
        return ""
    screens = "" if found["screens_yield"] is None else f", and the screens {cell(found['screens_yield'])}"
    warning = " Warning: it is thrashing. Raise adversary.kl_weight." if found["thrashing"] else ""
    return f"\nThe adversary found {cell(found['yield'])} failures for each 1,000 real steps{screens}.{warning}"


def _inline(value: Any) -> str:
    return cell(value).replace("\n", ", ")
