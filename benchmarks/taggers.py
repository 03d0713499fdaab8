"""The taggers that `benchmarks.tagging` compares. Each imports its library only when trained."""

import gc
import re
import tempfile
from pathlib import Path

from .worker import Call


def train_ours(sentences, exact=False, **options):
    from semiring_hmm.tagging import Tagger

    tagger = Tagger.train(sentences, **options)
    if exact:
        tagger.beam = None
    return tagger


def train_tnt(sentences):
    from nltk.tag.tnt import TnT

    tagger = TnT(C=True)
    tagger.train(sentences)
    return tagger


class Perceptron:
    """CRFsuite's averaged perceptron on word, affix, shape and neighbour features."""

    def __init__(self, sentences):
        import pycrfsuite

        trainer = pycrfsuite.Trainer("ap", {"max_iterations": 10}, verbose=False)
        for sentence in sentences:
            words, tags = zip(*sentence, strict=True)
            trainer.append(self.extract_features(words), tags)
        self.tagger = pycrfsuite.Tagger()
        with tempfile.TemporaryDirectory() as directory:
            path = str(Path(directory) / "model")
            trainer.train(path)
            self.tagger.open(path)

    @staticmethod
    def extract_features(words):
        lower = ["<s>", "<s>", *(word.lower() for word in words), "</s>", "</s>"]
        return [
            [
                "bias",
                "word=" + word,
                "shape=" + re.sub(r"\d+", "9", re.sub("[A-Z]+", "X", re.sub("[a-z]+", "x", word))),
                *(f"{offset}={lower[i + offset]}" for offset in range(-2, 3)),
                *(f"suffix{n}={lower[i][-n:]}" for n in range(1, 5)),
                *(f"prefix{n}={lower[i][:n]}" for n in range(1, 4)),
            ]
            for i, word in enumerate(words, 2)
        ]

    def tag(self, words):
        return list(zip(words, self.tagger.tag(self.extract_features(words)), strict=True))

    def tag_sents(self, sentences):
        return [self.tag(words) for words in sentences]


def make_tagger_calls(train, case):
    """`train` replaces the tagger that the other calls use."""
    sentences, text = case
    taggers = {}

    def read_tags(tagged):
        return [tag for sentence in tagged for _, tag in sentence]

    return {
        "collect": Call(gc.collect),
        "train": Call(lambda: taggers.update(current=train(sentences))),
        "tag_sents": Call(lambda: taggers["current"].tag_sents(text), read_tags),
        "tag": Call(lambda: list(map(taggers["current"].tag, text)), read_tags),
    }
