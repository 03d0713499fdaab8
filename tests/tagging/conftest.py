import random

import pytest

from semiring_hmm.tagging import Tagger, read_tagged

# A synthetic language in which "bear", "race" and "bank" are both nouns and verbs.
WORDS = {
    "DET": ["the", "a"],
    "ADJ": ["famous", "curious", "nervous", "furious", "serious", "green"],
    "N": ["bear", "race", "bank", "cat", "station", "nation", "motion", "portion", "burden"],
    "NAME": ["Ann", "Boris", "Carla", "Dmitri", "Elke"],
    "NUM": ["12", "7", "365", "40", "1999"],
    "V": ["bear", "race", "bank", "chased", "walked", "opened", "painted", "moved"],
    ".": ["."],
}
PHRASES = [["DET", "N"], ["DET", "N"], ["DET", "ADJ", "N"], ["NAME"], ["NUM", "N"]]


@pytest.fixture(scope="session")
def corpus():
    rng = random.Random(0)
    patterns = [[*rng.choice(PHRASES), "V", *rng.choice(PHRASES), "."] for _ in range(90)]
    return [[(rng.choice(WORDS[tag]), tag) for tag in pattern] for pattern in patterns]


@pytest.fixture(scope="session")
def tagger(corpus):
    return Tagger.train(corpus, lexicalized=5)


@pytest.fixture
def read_corpus(tmp_path):
    """Write text or bytes to a file named `corpus`, and read its sentences."""

    def read_corpus(data, **options):
        path = tmp_path / "corpus"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return list(read_tagged(path, **options))

    return read_corpus
