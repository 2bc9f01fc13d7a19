"""Which weights a model takes from another that it starts from."""

import pytest

from trainers.data.sources.base import TEXT_SOURCE
from trainers.data.sources.vectors import VectorSource, ZeroVectors
from trainers.errors import TrainingError
from trainers.model.config import ModelConfig
from trainers.model.resizing import select_weights
from trainers.model.transformer import new_transformer
from trainers.objectives.dag import WithLinks
from trainers.objectives.fertility import WithFertilities

SIZES = {"d_model": 8, "d_hidden": 8, "heads": 2, "layers": 2}


def model(kind=ModelConfig, vocab_size=10, source=TEXT_SOURCE, **changes):
    return new_transformer(kind(**SIZES | changes), vocab_size, source)


def trained(**options):
    """Weights that all differ from their initial values."""
    return {name: tensor + 1 for name, tensor in model(**options).state_dict().items()}


@pytest.mark.parametrize(
    ("source", "target", "left_initial"),
    [
        ({}, {"decoder_layers": 1}, set()),
        ({"kind": WithLinks}, {"kind": WithLinks}, set()),
        ({"kind": WithLinks, "length_predictor": True}, {}, set()),
        ({"length_predictor": True}, {"length_predictor": True}, set()),
        ({"kind": WithLinks}, {"kind": WithFertilities}, {"head.weight", "head.bias"}),
        ({}, {"length_predictor": True}, {"fertility.weight", "fertility.bias"}),
    ],
)
def test_only_a_new_head_or_length_predictor_keeps_its_initial_values(source, target, left_initial):
    weights, student = trained(**source), model(**target)
    student.warm_start(weights)
    loaded = student.state_dict()
    taken = {name for name in loaded.keys() & weights.keys() if loaded[name].equal(weights[name])}
    assert loaded.keys() - taken == left_initial


@pytest.mark.parametrize(
    "target",
    [
        {"encoder_layers": 1},
        {"encoder_layers": 3},
        {"decoder_layers": 3},
        {"qk_norm": False},
        {"d_hidden": 16},
        {"vocab_size": 11},
        {"source": VectorSource(ZeroVectors(len, width=4), expected_length=int)},
    ],
)
def test_any_other_weight_that_is_missing_or_left_over_is_an_error(target):
    with pytest.raises(TrainingError, match="do not fit the model"):
        model(**target).warm_start(trained())


@pytest.mark.parametrize(
    "sizes", [{"d_model": 4, "heads": 1, "layers": 1}, {"d_hidden": 16, "layers": 3}]
)
def test_a_model_of_another_size_takes_the_first_heads_features_and_layers(sizes):
    student = model(**sizes)
    weights = trained()
    student.warm_start(select_weights(weights, ModelConfig(**SIZES), student))
    width = student.config.d_model
    name = "encoder.0.attention.query_key_value.weight"
    expected = weights[name].view(3, 8, 8)[:, :width, :width]
    assert student.get_parameter(name).view(3, width, width).equal(expected)
    for layer in student.decoder[2:]:
        assert not layer.feed_forward.output.weight.any()
