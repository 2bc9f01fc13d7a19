"""The policy on made-up scores: it needs no store, data or worker."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from optuna.trial import TrialState

from curriculum_search.plan import plan, trial_counts
from curriculum_search.policy.final import contenders, same_settings
from curriculum_search.policy.policy import Policy, phases_for
from curriculum_search.policy.sampler import OptunaHistory, untried_choices
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import Role
from tests.support import space_of
from trainers.errors import InputError

SCHEDULES = """data: demo
curriculum: {at_steps: {min: 100, max: 1000, step: 100}, sat_steps: 100}
search: {sampler: random, trials: 10, confirm_seeds: 2, early_stopping: false}
"""
WIDE = """data: demo
training: {learning_rate: {min: 1e-4, max: 1e-1, log: true}, warmup_steps: 200, optimiser: adam}
curriculum:
  total_steps: 1000
  at_share: {min: 0.0, max: 0.4, step: 0.1}
  sat_share: {min: 0.0, max: 0.4, step: 0.1}
  window: {min: 1, max: 3}
  objective: {choice: [cross_entropy, ctc]}
  start_from_teacher: {choice: [false, true]}
search: {trials: 24, scales: [0.1, 0.3, 1], confirm_seeds: 2}
"""


def score(trial):
    recipe = trial.recipe
    at_share, rate = recipe.curriculum.phases()[0] / trial.steps, recipe.training.learning_rate
    bonus = 3 * (recipe.curriculum.objective == "ctc") + 9 * trial.scale
    # A short run punishes the AT phase that pays at full length.
    return bonus - abs(at_share - 0.26 * (trial.scale == 1)) - abs(math.log10(rate) + 2)


def policy_of(space, trials, limit=None, in_doubt=dict):
    return Policy(phases_for(StudySpec(space), in_doubt), trials, limit)


def replay(space, trials=(), runs=math.inf, workers=1, first=min, **options):
    """Each worker has a job waiting, as under Ray. `first` picks the open trial that ends next."""
    trials = list(trials)
    policy = policy_of(space, trials, **options)
    if "limit" in options:
        options["limit"].trials = trials
    while runs:
        while len(waiting := [t.number for t in trials if not t.finished]) <= workers:
            if not (proposals := policy.propose(workers, has_idle_worker=True)):
                break
            trials += [new.as_trial(number) for number, new in enumerate(proposals, len(trials))]
        if not waiting:
            break
        trial, runs = trials[first(waiting)], runs - 1
        trial.state, trial.valid_score = "complete", score(trial)
    return trials


def runs_of(trials):
    return [(t.role, t.params, t.scale, t.promotes, t.confirms) for t in trials]


def test_a_replay_finds_the_best_and_confirms_the_finalists(tmp_path):
    trials = replay(space := space_of(tmp_path, SCHEDULES))
    assert [t.role for t in trials[:13]] == ["baseline"] * 3 + ["search"] * 10
    best = max(searched := trials[3:13], key=score)
    assert (best.state, best.params) == ("complete", {"curriculum.at_steps": 600})
    assert [t.recipe.training.seed for t in trials if t.confirms == best.number] == [2, 3]

    (history := OptunaHistory(space)).update(searched[:-1], running=searched[-1:])
    told = [(TrialState.COMPLETE, trial.valid_score) for trial in searched[:-1]]
    assert [(t.state, t.value) for t in history.study.trials] == [*told, (TrialState.RUNNING, None)]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    space = space_of(tmp_path_factory.mktemp("wide"), WIDE)
    return space, replay(space)


def test_short_runs_compare_settings_on_one_schedule_and_the_best_are_promoted(wide):
    searched = [trial for trial in wide[1] if trial.role == "search"]
    kinds = Counter((trial.scale, trial.is_sampled) for trial in searched)
    assert kinds == {(0.1, True): 17, (0.3, False): 8, (1, False): 2, (1, True): 7}
    short = sorted((t for t in searched if t.scale == 0.1), key=score, reverse=True)
    assert {trial.sample.training_spec.schedule.label for trial in short} == {"N×100"}
    slow_starter = next(t for t in short if t.recipe.curriculum.objective == "cross_entropy")
    others = [trial for trial in short[1:] if trial is not slow_starter]
    assert score(slow_starter) < score(others[4])
    promoted = [t.promotes for t in searched if t.scale == 0.3]
    assert promoted == [t.number for t in (short[0], slow_starter, *others[:6])]
    for trial in searched:
        assert trial.steps == 1000 * trial.scale
        assert trial.recipe.training.warmup_steps == 200 * trial.scale
        assert trial.recipe.teacher.training.warmup_steps == 200


def test_half_the_budget_goes_to_schedules_which_the_baselines_open(wide):
    trials = [trial for trial in wide[1] if trial.role != "confirmation"][:-1]
    opening = next(trial.number for trial in trials if trial.baseline)
    settings, schedules = trials[:opening], trials[opening:]
    assert [bool(t.baseline) for t in schedules] == [True] * 3 + [False] * 7
    assert all(t.scale == 1 and same_settings(t, max(settings, key=score)) for t in schedules)
    assert sum(t.steps for t in schedules[3:]) >= sum(t.steps for t in settings)
    assert max(schedules, key=score).params["curriculum.at_share"] == 0.3


def test_tpe_gives_each_objective_its_turn_however_the_short_runs_rank_them(wide):
    late = [trial for trial in wide[1] if trial.scale == 0.1][11:]
    assert [t.recipe.curriculum.objective for t in late] == ["ctc", "cross_entropy"] * 3


def test_the_first_guesses_are_each_k_and_each_objective_from_the_teacher(tmp_path):
    space = space_of(tmp_path, WIDE + "decoding: {k: {choice: [N, 4]}}")
    guesses = [(t.recipe.curriculum, t.sample.training_spec) for t in replay(space, runs=3)[:3]]
    assert [
        (own.objective.name, c.start_from_teacher, own.schedule.label) for c, own in guesses
    ] == [
        ("cross_entropy", True, "N×100"),
        ("ctc", True, "N×100"),
        ("cross_entropy", True, "4×100"),
    ]


def test_a_space_of_schedules_has_no_short_runs_and_says_so_if_they_were_asked_for(tmp_path):
    space = space_of(tmp_path, SCHEDULES.replace("early_stopping: false", "scales: [0.5, 1]"))
    assert {trial.scale for trial in replay(space)} == {1}
    assert "search.scales has no effect" in plan(space)["warnings"][-1]


def test_once_the_best_settings_have_had_every_schedule_the_others_get_theirs(tmp_path):
    text = "data: demo\ntraining: {learning_rate: {choice: [0.1, 0.01, 0.003]}}\n"
    text += "curriculum: {window: {min: 1, max: 3}}\nsearch: {baselines: false, confirm_seeds: 0}"
    sampled = [t for t in replay(space_of(tmp_path, text)) if t.is_sampled]
    assert [trial.scale for trial in sampled] == [0.1] * 3 + [1] * 6
    assert {trial.recipe.training.learning_rate for trial in sampled[3:5]} == {0.01}


def test_baselines_take_the_best_settings_and_the_papers_method_takes_none(wide):
    _, trials = wide
    best = max((t for t in trials if t.role == "search"), key=score)
    *rivals, paper = (trial for trial in trials if trial.role == "baseline")
    assert len(rivals) >= 2 and all(same_settings(t, best) for t in contenders(trials))
    for rival in rivals:
        assert rival.recipe.training == best.recipe.training and rival.steps == 1000
        assert (
            rival.recipe.curriculum.start_from_teacher == best.recipe.curriculum.start_from_teacher
        )
        assert rival.recipe.curriculum.objective == "ctc"
    curriculum = paper.recipe.curriculum
    assert (curriculum.phases(), curriculum.objective) == ((125, 375, 500), "cross_entropy")
    assert not curriculum.start_from_teacher and paper.recipe.decoding.npd == 9
    assert paper.recipe.training.learning_rate == pytest.approx(10**-2.5)


def test_the_plan_bounds_the_runs_and_their_steps(wide):
    space, trials = wide
    assert 0.8 * trial_counts(space).total <= len(trials) <= trial_counts(space).total
    assert 0.7 * plan(space)["steps"] <= sum(t.steps for t in trials) <= plan(space)["steps"]


@pytest.mark.parametrize("runs", [5, 13, 27, 31])
def test_with_one_worker_an_interruption_changes_nothing(wide, runs):
    space, whole = wide
    assert runs_of(replay(space, replay(space, runs=runs), first=max)) == runs_of(whole)


def test_without_tpe_the_order_in_which_workers_end_changes_nothing(tmp_path):
    space = space_of(tmp_path, WIDE.replace("trials: 24", "trials: 12, sampler: random"))
    assert runs_of(replay(space, workers=3, first=max)) == runs_of(replay(space))


def test_more_trials_go_on_from_a_finished_study(wide, tmp_path):
    _, before = wide
    trials = replay(space_of(tmp_path, WIDE.replace("trials: 24", "trials: 30")), before)
    assert sum(trial.is_sampled for trial in trials) == 30
    searched = [trial.sample.fingerprint for trial in trials if trial.role == "search"]
    assert len(set(searched)) == len(searched)


class Steps:
    """A limit under which each run costs its steps."""

    name = "the limit"

    def __init__(self, most, fill_budget=False):
        self.most, self.fill_budget, self.trials = most, fill_budget, []

    def allows(self, runs):
        return sum(trial.steps for trial in self.trials) + sum(runs) <= self.most


def test_the_limit_is_asked_about_the_sample_that_was_chosen(tmp_path):
    text = "data: demo\ncurriculum: {total_steps: {choice: [80, 160, 8000]}}\n"
    text += "search: {sampler: grid, baselines: false, confirm_seeds: 0, scales: [1]}"
    assert [t.steps for t in replay(space_of(tmp_path, text), limit=Steps(999))] == [80, 160]


@pytest.mark.parametrize("most", [25_000, 45_000])
@pytest.mark.parametrize("workers", [1, 2])
def test_time_that_is_given_is_used_and_the_final_fits_in_it(tmp_path, most, workers):
    def in_doubt():
        return dict.fromkeys(contenders(limit.trials), 3)

    space = space_of(tmp_path, WIDE.replace("trials: 24", "trials: 12").replace(": 2}", ": auto}"))
    trials = replay(space, workers=workers, limit=(limit := Steps(most, True)), in_doubt=in_doubt)
    assert 0.7 * most <= sum(trial.steps for trial in trials) <= most
    repeats = Counter(trial.confirms for trial in trials)
    assert all(repeats[trial.number] >= 2 for trial in contenders(trials))


def test_time_that_is_left_after_the_final_goes_back_to_the_search(tmp_path):
    """As when the first runs were slow. The baselines' fresh seeds are not reserved twice."""
    text = "data: demo\ncurriculum: {total_steps: 1000, sat_share: {min: 0, max: 0.6, step: 0.1}}"
    space = space_of(tmp_path, text)
    first = replay(space, limit=Steps(12_000, True))
    assert not any(trial.role == "search" for trial in first)
    trials = replay(space, first, limit=Steps(18_000, True))
    assert any(trial.role == "search" for trial in trials)
    assert sum(trial.steps for trial in trials) <= 18_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search: {scales: [0.3, 0.1, 1]}", "must rise"),
        ("search: {scales: [0.1, 0.3]}", "end at 1"),
        ("search: {scales: [0, 1]}", "greater than 0"),
        ("search: {scales: [1e-6, 1]}", "leaves no steps"),
        ("curriculum: {at_share: 0.1, at_steps: 5}", "at_steps and at_share are both given"),
        ("curriculum: {at_share: 0.6, sat_share: 0.6}", "do not fit"),
        ("curriculum: {sat_share: 30}", "less than or equal to 1"),
    ],
)
def test_bad_scales_and_shares_are_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        space_of(tmp_path, f"data: demo\n{text}")


@pytest.mark.parametrize("lost_role", ["confirmation", "baseline"])
def test_the_final_takes_no_further_look_while_one_of_its_runs_is_lost(tmp_path, lost_role):
    def in_doubt():
        return dict.fromkeys(contenders(trials), 3)

    space = space_of(tmp_path, SCHEDULES.replace("confirm_seeds: 2", "confirm_seeds: auto"))
    trials = replay(space)
    run = [trial for trial in trials if trial.role == lost_role][-1]
    run.state, run.lost = "failed", True
    assert not policy_of(space, trials, in_doubt=in_doubt).propose(1, has_idle_worker=True)
    run.state, run.lost = "complete", False
    assert policy_of(space, trials, in_doubt=in_doubt).propose(1, has_idle_worker=True)


def test_a_policy_that_is_built_anew_for_each_proposal_runs_the_same_study(tmp_path):
    space = space_of(tmp_path, FINAL_KS + "search: {trials: 6, confirm_seeds: 2}")
    trials = []
    policy = policy_of(space, trials)
    while proposals := policy.propose(1, has_idle_worker=True):
        assert policy_of(space, trials).propose(1, has_idle_worker=True) == proposals
        for proposal in proposals:
            trial = proposal.as_trial(len(trials))
            trial.state, trial.valid_score = "complete", score(trial)
            trials.append(replace(trial))  # without its caches, as if read from the store
    assert {trial.role for trial in trials} == set(Role) - {Role.TIMING}


FINAL_KS = """data: demo
decoding: {k: {choice: [2, N]}}
training: {learning_rate: {choice: [0.1, 0.01, 0.003]}}
curriculum: {window: {min: 1, max: 3}}
"""


@pytest.mark.parametrize(
    "search",
    [
        "trials: 2",
        "trials: 3",
        "trials: 2, sampler: grid",
        "trials: 2, sampler: grid, early_stopping: false",
        *(f"trials: 2, early_stopping: false, seed: {seed}" for seed in range(4)),
        "trials: 3, start_with: [{decoding.k: 2}, {decoding.k: 2, training.learning_rate: 0.01}]",
    ],
)
def test_even_a_short_search_tries_each_final_k(tmp_path, search):
    space = space_of(tmp_path, FINAL_KS + f"search: {{confirm_seeds: 0, {search}}}")
    trials = replay(space)
    assert {trial.params["decoding.k"] for trial in trials if trial.is_sampled} == {2, "N"}
    assert "decoding.k" not in untried_choices(space, trials)


def test_the_choices_that_a_search_had_no_room_for_are_listed(tmp_path):
    space = space_of(tmp_path, FINAL_KS + "search: {trials: 1, confirm_seeds: 2}")
    untried = untried_choices(space, replay(space))
    assert untried == {"decoding.k": ["N"], "training.learning_rate": [0.01, 0.003]}
