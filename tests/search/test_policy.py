"""The policy on made-up scores: it needs no store, data or worker."""

from curriculum_search.policy.policy import Policy
from curriculum_search.study.trial import Trial
from tests.support import space_of

SPACE = """data: demo
curriculum: {at_steps: {min: 100, max: 1000, step: 100}, sat_steps: 100}
search: {sampler: random, trials: 10, confirm_seeds: 2}
"""


def replay(space, score):
    trials = []
    policy = Policy(space, trials)
    while proposals := policy.propose(workers=1, idle=True):
        for new in proposals:
            sample, number = new.sample, len(trials)
            trial = Trial(
                number, new.role, sample.params, sample.recipe, new.baseline, new.confirms
            )
            trials.append(trial)
            trial.state, trial.valid_score = "complete", score(trial)
            if policy.next_probe(trial):
                trial.probes.append(score(trial))
                if not policy.survives(trial):
                    trial.state, trial.valid_score = "pruned", None
            policy.tell(trial)
    return trials


def test_a_replay_finds_the_best_stops_others_and_confirms_the_finalists(tmp_path):
    def score(trial):
        return -abs(trial.recipe.curriculum.phases()[0] - 630)

    trials = replay(space_of(tmp_path, SPACE), score)
    assert [t.role for t in trials[:14]] == ["baseline"] * 3 + ["search"] * 10 + ["confirmation"]
    best = max(trials[3:13], key=score)
    assert (best.state, best.params) == ("complete", {"curriculum.at_steps": 600})
    assert sum(trial.state == "pruned" for trial in trials) >= 5
    assert [t.recipe.training.seed for t in trials if t.confirms == best.number] == [2, 3]
