"""The sequential rule of `confirm_seeds: auto`: who leads the final, and who needs more seeds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from curriculum_search.verdict.statistics import Lead

C = TypeVar("C")
"""A contender."""

HOPE_PER_SEED = 0.4
"""A lead of fewer standard errors than this, for each seed so far, would hardly become clear."""


def shared_seeds(by_seed: Mapping[C, Collection[int]], group: Iterable[C]) -> list[int]:
    """The seeds that every contender of the group has."""
    return sorted(set.intersection(*(set(by_seed[contender]) for contender in group)))


def leader(scores: Mapping[C, Mapping[int, float]], seeds_given: Mapping[C, int]) -> C:
    """The best of the contenders that were given the most seeds. The others have dropped out.

    Each pair is compared on the seeds that both have, and the leader is the contender whose worst
    lead is largest. When no run is missing, that is the one with the best mean.
    """
    most = max(seeds_given[contender] for contender in scores)
    remaining = [contender for contender in scores if seeds_given[contender] == most]

    def worst_lead(contender: C) -> float:
        leads = [
            fmean(scores[contender][seed] - scores[rival][seed] for seed in seeds)
            for rival in remaining
            if rival != contender and (seeds := shared_seeds(scores, (contender, rival)))
        ]
        return min(leads, default=0)

    return max(remaining, key=worst_lead)


def on_common_seeds(
    by_seed: Mapping[C, Collection[int]], group: Sequence[C]
) -> tuple[list[C], list[int]]:
    """The contenders of a group that have every seed that its first two share, and those seeds."""
    seeds = shared_seeds(by_seed, group[:2])
    return [contender for contender in group if set(seeds) <= set(by_seed[contender])], seeds


def seeds_wanted(
    seeds: Mapping[C, int],
    winner: C,
    leads: Mapping[C, Lead],
    looks: Sequence[int],
    runners_up: Collection[C] = (),
) -> dict[C, int]:
    """The seeds that contenders need for the next look. Empty once the final is settled.

    `leads` are the winner's. No look is taken just to settle a lead over one of `runners_up`.
    """
    wanted = {}
    for rival, lead in leads.items():
        later = [look for look in looks if look > seeds[rival]]
        if lead.score < 0 and seeds[rival] < seeds[winner]:  # it dropped out behind another leader
            wanted[rival] = seeds[winner]
        elif rival in runners_up or lead.clear or lead.sentences_needed:
            continue
        elif later and (lead.seeds_needed or _may_become_clear(lead, seeds[rival])):
            wanted[rival] = later[0]
    return {winner: max(wanted.values()), **wanted} if wanted else {}


def _may_become_clear(lead: Lead, seeds: int) -> bool:
    return lead.score > HOPE_PER_SEED * seeds * lead.standard_error
