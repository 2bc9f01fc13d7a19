"""`training.augmentation`, which adds typing errors to the sources of each batch."""

from tests.support import tiny_recipe
from trainers.pipeline.graph import ArtefactGraph
from trainers.training.batches import BatchLoader
from trainers.training.spec import TrainingSpec


def batch_at(dataset, step, share):
    spec = TrainingSpec.for_student(tiny_recipe({"training.augmentation": share}))
    (batch,) = BatchLoader(dataset.corpus, spec, vocabulary=dataset.vocabulary).at(step, [1])
    return batch


def test_only_sources_change_and_only_with_the_seed_and_step(dataset):
    num_changed = 0
    for step in range(5):
        clean = batch_at(dataset, step, 0.0)
        noisy = batch_at(dataset, step, 1.0)
        assert noisy.source.inputs.equal(batch_at(dataset, step, 1.0).source.inputs)
        assert noisy.target.equal(clean.target)
        num_changed += int((noisy.source.inputs != clean.source.inputs).any(1).sum())
    assert num_changed


def test_an_augmented_run_has_its_own_checkpoints():
    graphs = [ArtefactGraph(tiny_recipe({"training.augmentation": share})) for share in (0.0, 0.2)]
    assert graphs[0].student.fingerprint != graphs[1].student.fingerprint
