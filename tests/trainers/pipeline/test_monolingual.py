"""The teacher's translations of `data.monolingual` join the student's corpus."""

from itertools import islice

import pytest

from curriculum_search.plan import plan_warnings
from curriculum_search.space.corpus import read_text
from tests.support import tiny_space
from trainers.data.corpus import SOURCE
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.pipeline.pipeline import Pipeline

MORE = [source for source, _ in islice(demo_pairs("train"), 500, 560)]
HELD_OUT = next(iter(demo_pairs("valid")))[0]


def space_with(folder, changes=None):
    too_long = " ".join([MORE[0]] * 100)
    (folder / "more.txt").write_text("\n".join([*MORE[:30], too_long, HELD_OUT, "", *MORE[30:]]))
    return tiny_space(folder, {"data.monolingual": {"xx": "more.txt"}} | (changes or {}))


def students_sources(space, store):
    dataset = prepare(read_text(space), store)
    pipeline = Pipeline(space.fixed_recipe(), dataset, store)
    pipeline.make(*pipeline.graph.student.inputs)
    (corpus,) = pipeline.graph.student.corpora(pipeline.workspace)
    return dataset.vocabulary.decode(corpus.sentence(pair, SOURCE) for pair in range(len(corpus)))


@pytest.mark.parametrize("part_bytes", [300, 1 << 20])
def test_each_sentence_joins_once_unless_it_is_held_out_or_too_long(
    tmp_path, store, monkeypatch, part_bytes
):
    monkeypatch.setattr("trainers.pipeline.models.BYTES_PER_PART", part_bytes)
    parallel = students_sources(space_with(tmp_path, {"training.distil_monolingual": False}), store)
    space = space_with(tmp_path)
    assert sorted(students_sources(space, store)) == sorted([*parallel, *MORE])
    assert len(store.names("models")) == 1 and not plan_warnings(space)


@pytest.mark.parametrize("changes", [{"version": 1}, {"training.distillation": False}])
def test_text_that_nothing_uses_is_pointed_out(tmp_path, changes):
    space = space_with(tmp_path, changes)
    assert not space.fixed_recipe().monolingual_source
    assert "data.monolingual.xx has no effect" in plan_warnings(space)[0]


def test_whether_to_distil_it_is_searched_only_where_there_is_some(tmp_path):
    searched = {"training.distil_monolingual": {"choice": [True, False]}}
    assert (space_with(tmp_path, searched).size, tiny_space(tmp_path, searched).size) == (2, 1)
