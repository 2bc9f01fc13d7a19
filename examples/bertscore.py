"""The metric `bertscore` (Zhang et al. 2020), from 0 to 100. It needs `pip install transformers`.

Each token is matched with the most similar one of the other sentence, in a pre-trained encoder.
"""

from functools import cache

from curriculum_search import Metric

MODEL, LAYERS = "google-bert/bert-base-multilingual-cased", 9


class BERTScore(Metric):
    name, label = "bertscore", "BERTScore"

    def statistics(self, sources, translations, references):
        return [
            100 * f1(*map(embedded, pair)) for pair in zip(translations, references, strict=True)
        ]


def f1(ours, theirs):
    if not (len(ours) and len(theirs)):
        return 0
    similarity = ours @ theirs.T
    precision, recall = similarity.amax(1).mean(), similarity.amax(0).mean()
    return float(2 * precision * recall / (precision + recall))


def embedded(sentence):
    """A unit vector for each token, without the start and end tokens."""
    tokenizer, model = encoder()
    states = model(**tokenizer(sentence, truncation=True, return_tensors="pt"))[0][0, 1:-1]
    return states / states.norm(dim=1, keepdim=True)


@cache
def encoder():
    """Loaded on first use, so that only the workers need the library and the model."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(MODEL, num_hidden_layers=LAYERS).requires_grad_(False)
    return AutoTokenizer.from_pretrained(MODEL), model
