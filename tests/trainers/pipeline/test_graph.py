import pytest

from curriculum_search.space.corpus import check_text
from tests.support import NO_TEACHER, low_resource, tiny_space
from trainers.data.dataset import prepare
from trainers.pipeline.artefact import ready_to_build
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({}, ["teacher", "teacher's scores", "distilled corpus"]),
        (NO_TEACHER, []),
        ({"training.distillation": False}, ["teacher", "teacher's scores"]),
        (NO_TEACHER | {"curriculum.start_from_teacher": True}, ["teacher", "teacher's scores"]),
    ],
)
def test_the_setup_has_only_what_the_recipe_needs(tmp_path, changes, names):
    assert [
        a.name for a in ArtefactGraph(tiny_space(tmp_path, changes).fixed_recipe()).prerequisites
    ] == names


def test_the_frontier_is_all_that_can_be_built_side_by_side(tmp_path, store):
    space = tiny_space(tmp_path, low_resource(tmp_path) | {"teacher.model.d_hidden": 16})
    pipeline = Pipeline(space.fixed_recipe(), prepare(check_text(space), store), store)
    graph, rounds = pipeline.graph, []
    while ready := ready_to_build(
        [*graph.prerequisites, graph.scores], pipeline.workspace, store.has
    ):
        rounds.append({artefact.name for artefact in ready})
        pipeline.make(*ready)
    assert rounds == [
        {"pretrain", "pretrain 2"},
        {"teacher"},
        {"distilled corpus", "teacher's scores"},
        {"student"},
        {"scores"},
    ]
