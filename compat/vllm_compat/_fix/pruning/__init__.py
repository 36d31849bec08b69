"""``fix --oldest``: remove what no release from there on can run."""

from __future__ import annotations

from vllm_compat._contacts.files import Place
from vllm_compat._fix.draft import EditedPlugin, Mend
from vllm_compat._fix.pruning.branches import Pruner
from vllm_compat._fix.pruning.foresight import Foresight
from vllm_compat._fix.pruning.unused import orphans
from vllm_compat._fix.settling import Scanned, Settlement, settle
from vllm_compat._fix.timeline import Timeline


def prune(plugin: EditedPlugin, timeline: Timeline) -> Settlement:
    notes: list[tuple[Place, str]] = []

    def propose(scanned: Scanned) -> list[Mend]:
        foresight, mends = Foresight(scanned.plugin.plugin(), timeline), list[Mend]()
        notes.clear()
        for file in foresight.survey.plugin.files:
            if scanned.plugin.may_change(file.path):
                pruner = Pruner(scanned.plugin.document(file.path), foresight)
                mends += pruner.mends()
                notes.extend(pruner.notes)
        return mends

    ends = list(dict.fromkeys([timeline.centre, timeline.onwards[-1]]))
    outcome = settle(Scanned(plugin, timeline.centre, ends), propose)
    outcome.left = [each for each in outcome.scanned.findings if each.fails and not each.contact]
    outcome.notes = sorted([*notes, *orphans(plugin.plugin(), outcome.scanned.scan.survey)])
    return outcome
