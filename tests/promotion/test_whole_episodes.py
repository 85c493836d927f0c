from harness import runtime

from infra.registry.tables import Cycle
from prowl.promotion import whole_episodes
from prowl.promotion.verdicts import Finding
from prowl.stages import sequence
from prowl.workspace import models


def test_the_learned_world_overrules_only_a_thin_record_and_only_for_better_agents(tmp_path, ray_session, monkeypatch):
    settings = ["agents.base_steps=1000", "agents.steps=60000", "finetune.base_steps=150", "promotion.evidence=history"]
    with runtime(tmp_path, "world.name=control_worlds:Seesaw", *settings) as opened:
        sequence.run_all(opened)
        weak, strong = (models.find(opened.workspace, f"agents@v{number}") for number in (1, 2))
        with opened.workspace.registry.transaction() as tx:
            (cycle,) = tx.all(Cycle, id=1)

        def judged(candidate, champion, episodes):
            monkeypatch.setattr(whole_episodes, "against_record", lambda rule, *_: Finding(rule, "failed", episodes))
            played = whole_episodes.play(opened, cycle, opened.team(candidate), candidate.version, champion)
            (finding,) = played.match.findings
            return finding.rule, finding.verdict

        assert judged(strong, weak, 2) == ("beats_champion_in_imagination", "passed")
        assert judged(strong, weak, 6) == judged(weak, strong, 2) == ("beats_champion", "failed")
