"""A few sentences that a language identifier knows, some that it does not, and their reading."""

from itertools import islice, product

from trainers.data.checks import Notes
from trainers.data.demo import demo_pairs
from trainers.data.pairs import read_split
from trainers.data.settings import DataConfig

WHO = [
    ("Meine Schwester", "My sister", "Ma sœur"),
    ("Der junge Koch", "The young cook", "Le jeune cuisinier"),
    ("Unser Briefträger", "Our postman", "Notre facteur"),
]
WHAT = [
    ("wartet auf den Zug.", "is waiting for the train.", "attend le train."),
    ("liest gern Bücher.", "likes reading books.", "aime lire des livres."),
    ("schläft noch.", "is still asleep.", "dort encore."),
    ("kauft frisches Brot.", "buys fresh bread.", "achète du pain frais."),
]
THREE = [tuple(map(" ".join, zip(*parts, strict=True))) for parts in product(WHO, WHAT)]
PAIRS = [(german, english) for german, english, _ in THREE]
TOY = list(islice(demo_pairs("train"), 40))


def read(corpus, languages="de en", **settings):
    source, target = languages.split()
    data, notes = DataConfig(source=source, target=target, train=corpus, **settings), Notes()
    pairs = [row[:2] for row in read_split(data, "train", notes)]
    assert notes.warnings == []
    return pairs
