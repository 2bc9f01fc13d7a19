import pytest
import torch
import torch.nn.functional as F

from tests.support import PAPERS, encode, tiny_recipe
from trainers.data.vocabulary import EOS, PAD
from trainers.model.layers import DropoutKeys, apply_dropout
from trainers.model.tasks import causal_k_mask, decoder_input
from trainers.model.transformer import Transformer
from trainers.training.batches import BatchLoader
from trainers.training.cross_entropy import loss_and_gradients
from trainers.training.spec import TrainingSpec

NO, YES = torch.tensor([False]), torch.tensor([True])


@pytest.fixture(params=[{}, PAPERS], ids=["default", "plain"])
def model(request):
    return Transformer(tiny_recipe({"model.layers": 2} | request.param).model, vocab_size=50)


def rows(mask):
    return ["".join(str(int(seen)) for seen in row) for row in mask]


def test_figure_2():
    two, four, one, whole = causal_k_mask(torch.tensor([2, 4, 1, 8]), 8)
    assert rows(two) == [r for r in ("11000000", "11110000", "11111100", "11111111") for _ in "ab"]
    assert rows(four) == ["11110000"] * 4 + ["11111111"] * 4
    assert torch.equal(one, torch.ones(8, 8).tril().bool())
    assert whole.all()


@pytest.mark.parametrize(
    ("k", "stretch", "expected"),
    [
        (1, NO, [11, 21, 22, 23, 24, 25]),
        (2, NO, [11, 12, 21, 22, 23, 24]),
        (4, NO, [11, 12, EOS, EOS, 21, 22]),
        (6, NO, [11, 12, EOS, EOS, EOS, EOS]),
        (6, YES, [11, 11, 12, 12, EOS, EOS]),
    ],
)
def test_decoder_input(k, stretch, expected):
    source, target = torch.tensor([[11, 12, EOS, PAD]]), torch.tensor([[21, 22, 23, 24, 25, EOS]])
    assert decoder_input(source, target, torch.tensor([k]), stretch).tolist() == [expected]


@pytest.mark.parametrize("k", [1, 2, 3, 4, 12])
def test_no_output_depends_on_its_own_group_or_a_later_one(model, k):
    source, target, ks = torch.arange(3, 10)[None], torch.arange(10, 22)[None], torch.tensor([k])

    def states(target):
        return model.decode(decoder_input(source, target, ks, NO), ks, encode(model, source))[0]

    for position in range(12):
        changed = target.clone()
        changed[0, position] = 49
        moved = (states(changed) != states(target)).any(1).tolist()
        assert moved == [other // k > position // k for other in range(12)]


@pytest.mark.parametrize("k", [1, 3, 8, 16])
def test_training_sees_what_decoding_will_and_so_no_length(dataset, k):
    """Every scored state equals the one that whole groups give, with no length to go by."""
    recipe = tiny_recipe()
    model = Transformer(recipe.model, len(dataset.vocabulary))
    (batch,) = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe)).at(0, [k])
    memory = model.encode(batch.source)

    def states(target):
        return model.decode(
            decoder_input(batch.source.inputs, target, batch.k, batch.uniform_copy), batch.k, memory
        )

    roomy = states(F.pad(batch.target, (0, 2 * k)))[:, : batch.target.size(1)]
    real = batch.target != PAD
    torch.testing.assert_close(states(batch.target)[real], roomy[real])


@pytest.mark.parametrize("k", [1, 3])
def test_decoding_from_the_cache_gives_the_states_of_training(model, k):
    inputs, memory = torch.arange(10, 22)[None], encode(model, torch.arange(3, 10)[None])
    cache = model.new_cache()
    groups = [model.decode_group(inputs[:, s : s + k], s, memory, cache) for s in range(0, 12, k)]
    torch.testing.assert_close(
        torch.cat(groups, 1), model.decode(inputs, torch.tensor([k]), memory)
    )


def test_rotary_attention_knows_distances_and_not_places():
    model = Transformer(tiny_recipe({"model.rotary": True}).model, vocab_size=50)
    x, attention = model.embedding(torch.arange(3, 10)[None]), model.encoder[0].attention
    first, moved = (attention(x, None, model._rotation(start, 7)) for start in (0, 30))
    torch.testing.assert_close(first, moved)
    assert not torch.allclose(first, attention(x, None, None), atol=1e-3)


def test_with_qk_norm_the_sizes_of_queries_and_keys_do_not_matter():
    model = Transformer(tiny_recipe({"model.qk_norm": True}).model, vocab_size=50)
    source, layer = torch.arange(3, 10)[None], model.decoder[0]
    before = model.decode(source, torch.tensor([7]), encode(model, source))
    layer.attention.query_key_value.weight.data[:32] *= 10
    layer.source_attention.query.weight.data *= 10
    layer.source_attention.key_value.weight.data[:16] *= 10
    after = model.decode(source, torch.tensor([7]), encode(model, source))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)


def test_with_zero_start_the_layers_change_nothing_at_first():
    # A portable model adds sinusoids to the decoder's inputs alone.
    recipe = tiny_recipe({"model.zero_start": True, "model.portable": False})
    model = Transformer(recipe.model, vocab_size=50)
    source = torch.arange(3, 10)[None]
    states = model.decode(source, torch.tensor([7]), encode(model, source + 1))
    assert torch.equal(states, encode(model, source).states)


def test_parameter_count(model):
    assert model.config.num_parameters(50) == sum(p.numel() for p in model.parameters())


def test_the_loss_and_its_gradients_agree_with_autograd():
    torch.manual_seed(0)
    states, embedding = (torch.randn(n, 8, requires_grad=True) for n in (6, 20))
    target, real = torch.randint(20, (6,)), torch.tensor([1.0, 1, 1, 1, 0, 0])
    expected = F.cross_entropy(
        (states @ embedding.T)[:4], target[:4], reduction="sum", label_smoothing=0.1
    )
    found = loss_and_gradients(states, embedding, target, real, torch.tensor(0.1))
    torch.testing.assert_close(
        found, (expected, *torch.autograd.grad(expected, [states, embedding]))
    )


def test_dropout_drops_its_share_independently(dataset):
    recipe = tiny_recipe({"model.d_model": 256, "training.batch_tokens": 2048})
    (batch,) = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe)).at(0, [1])
    threshold = torch.tensor(int(-0.2 * 2**32), dtype=torch.int32)
    dropout = DropoutKeys(batch.token_keys, batch.feature_keys[0], threshold, torch.tensor(1.0))
    one, other = (apply_dropout(torch.ones(1), dropout, site).flatten(0, 1) == 0 for site in (0, 1))
    assert one.float().mean() == pytest.approx(0.3, abs=0.005)
    for both in (one & other, one[1:] & one[:-1], one[:, 1:] & one[:, :-1]):
        assert both.float().mean() == pytest.approx(0.09, abs=0.005)
