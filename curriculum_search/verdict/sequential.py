"""The sequential rule of `confirm_seeds: auto`: who leads the final, and who needs more seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from curriculum_search.verdict.statistics import Lead

C = TypeVar("C")
"""A contender."""

HOPE_PER_SEED = 0.4
"""A lead of fewer standard errors than this, for each seed so far, would hardly become clear."""


def leader(scores: Mapping[C, Sequence[float]]) -> C:
    """The best mean among those with the most seeds. The others have dropped out."""
    return max(scores, key=lambda own: (len(scores[own]), fmean(scores[own])))


def on_common_seeds(runs: Mapping[C, Sequence[object]], group: Sequence[C]) -> tuple[list[C], int]:
    """Those of a group that have all the seeds that its first two share, and how many that is."""
    seeds = min(len(runs[own]) for own in group[:2])
    return [own for own in group if len(runs[own]) >= seeds], seeds


def seeds_wanted(
    seeds: Mapping[C, int], winner: C, leads: Mapping[C, Lead], looks: Sequence[int]
) -> dict[C, int]:
    """For the next look, given the winner's leads. Empty once the final is settled."""
    wanted = {}
    for rival, lead in leads.items():
        later = [look for look in looks if look > seeds[rival]]
        if lead.score < 0 and seeds[rival] < seeds[winner]:  # it dropped out behind another leader
            wanted[rival] = seeds[winner]
        elif later and not lead.clear and _may_become_clear(lead, seeds[rival]):
            wanted[rival] = later[0]
    return {winner: max(wanted.values()), **wanted} if wanted else {}


def _may_become_clear(lead: Lead, seeds: int) -> bool:
    return lead.score > HOPE_PER_SEED * seeds * lead.standard_error
