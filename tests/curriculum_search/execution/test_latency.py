"""`search.max_latency_ms`. The recipes differ a hundredfold in work, so no margin is close."""

import pytest

from curriculum_search.report.findings import Findings
from curriculum_search.report.page import write_page
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PLAIN_SEARCH

GRID = PLAIN_SEARCH | {"search.sampler": "grid"}


@pytest.mark.slow
def test_a_recipe_that_is_too_slow_is_not_trained_and_the_front_is_of_time(search):
    ranges = {"model.d_hidden": {"choice": [32, 64, 100_000]}, "teacher.model": {"d_hidden": 32}}
    ranges |= {"curriculum.window": {"min": 1, "max": 2}}
    timed = search(GRID | ranges | {"search.max_latency_ms": 1e-6}, out="timed")
    assert not timed.store.names("models") and len(timed.store.names("latencies")) == 3 + 1
    assert "No trial is within search.max_latency_ms" in Findings(timed).conclusion

    times = {trial.recipe.model.d_hidden: trial.latency_ms for trial in timed.trials}
    limit = {"search.max_latency_ms": (times[64] + times[100_000]) / 2}
    findings = Findings(Study.open(search(GRID | ranges | limit).out))
    for trial, row in zip(findings.study.trials, findings.as_json()["trials"], strict=True):
        is_fast = trial.recipe.model.d_hidden < 100
        assert row["state"] == ("complete" if is_fast else "pruned")
        assert row["latency_ms"] == times[trial.recipe.model.d_hidden]
        assert is_fast or (not trial.steps_trained and "search.max_latency_ms is" in trial.error)
    assert "too slow" in write_page(findings).read_text()

    unlimited = search(GRID | ranges | {"search.max_latency_ms": 1e6}, out="unlimited")
    assert "milliseconds a sentence" in Findings(unlimited).varying_costs


def test_a_store_keeps_the_latencies_of_two_kinds_of_machine_apart(search):
    changes = GRID | {"search.max_latency_ms": 1e-6}
    first, other, same = (search(changes, out=str(n), machine=m) for n, m in enumerate("aba"))
    assert len(first.store.names("latencies")) == 4  # with their references
    assert first.trials[0].latency_ms == same.trials[0].latency_ms != other.trials[0].latency_ms


@pytest.mark.slow
def test_one_pass_is_timed_as_converted_and_the_papers_method_is_exempt(search):
    changes = NO_TEACHER | {"search.max_latency_ms": 1e6, "search.confirm_seeds": 2}
    trials = search(changes | {"search.trials": 1}, out="any").trials
    one_pass, npd = (pick(trial.latency_ms for trial in trials) for pick in (min, max))
    study = search(changes | {"search.trials": 1, "search.max_latency_ms": (one_pass + npd) / 2})
    assert one_pass < npd and all(trial.state == "complete" for trial in study.trials)
    assert Findings(study).verdict.over_paper


@pytest.mark.slow
def test_a_time_limit_chooses_among_the_final_ks(search):
    ks = GRID | NO_TEACHER | {"decoding.k": {"choice": [1, 16]}, "model.portable": False}
    one, sixteen = (
        t.latency_ms for t in search(ks | {"search.max_latency_ms": 1e-6}, out="t").trials
    )
    study = search(ks | {"search.max_latency_ms": (one + sixteen) / 2})
    assert [trial.state for trial in study.trials] == ["pruned", "complete"]
