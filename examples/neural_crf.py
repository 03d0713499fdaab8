"""Trains a small neural CRF to find named entities, and reports entity F1 on held-out sentences.

    python examples/neural_crf.py wnut17-train.conll.gz

The file has a word and a BIO tag on each line, and every fifth sentence is held out. With no
file, sentences are simulated. It needs PyTorch.
"""

import argparse
import random
import re
import zlib
from itertools import batched

import torch
from entry_point import run_main
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from semiring_hmm import interop, tagging

FEATURE_COUNT, WIDTH, BATCH_SIZE = 1 << 15, 32, 32


def simulate_sentences():
    rng = random.Random(0)

    def draw_entity(entity_type):
        words = ["".join(rng.choices("aeiklmnorst", k=5)).title() for _ in range(rng.randint(1, 3))]
        return [(word, f"{'I' if i else 'B'}-{entity_type}") for i, word in enumerate(words)]

    return [
        [
            *draw_entity("person"),
            *((word, "O") for word in rng.choice(["lives in", "flew to", "has left"]).split()),
            *draw_entity("location"),
        ]
        for _ in range(400)
    ]


def hash_features(word):
    """Return the embedding rows of a word, its shape and its affixes."""
    shape = re.sub(r"\d+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", word)))
    features = word.lower(), shape, word[:3], word[-2:], word[-4:]
    return [zlib.crc32(text.encode(), seed) % FEATURE_COUNT for seed, text in enumerate(features)]


class Encoder(nn.Module):
    """Scores each tag from a window of five words."""

    def __init__(self, tag_count):
        super().__init__()
        self.embedding = nn.Embedding(FEATURE_COUNT, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.Sequential(
            nn.Dropout(0.5),
            nn.Conv1d(WIDTH, 2 * WIDTH, 5, padding="same"),
            nn.ReLU(),
            nn.Conv1d(2 * WIDTH, tag_count, 1),
        )

    def forward(self, features, mask):
        if self.training:  # most test entities are unseen words, so known ones are often hidden
            mask_by_feature = mask[..., None] & (torch.rand(features.shape) > 0.3)
        else:
            mask_by_feature = mask[..., None]
        words = (self.embedding(features) * mask_by_feature[..., None]).sum(2)
        return self.layers(words.transpose(1, 2)).transpose(1, 2)


def make_batches(sentences, tag_names):
    """Yield the padded features, the tags and the mask of consecutive sentences."""
    for batch in batched(sentences, BATCH_SIZE, strict=False):
        features = [torch.tensor([hash_features(word) for word, _ in pairs]) for pairs in batch]
        tags = [torch.tensor([tag_names.index(tag) for _, tag in pairs]) for pairs in batch]
        tags = pad_sequence(tags, batch_first=True, padding_value=-1)
        yield pad_sequence(features, batch_first=True), tags, tags >= 0


def train(encoder, crf, batches, epoch_count):
    optimizer = torch.optim.Adam([*encoder.parameters(), *crf.parameters()], 0.005, fused=True)
    for epoch in range(1, epoch_count + 1):
        losses = []
        for index in torch.randperm(len(batches)).tolist():
            features, tags, mask = batches[index]
            loss = -crf(encoder(features, mask), tags, mask, reduction="token_mean")
            if loss.isinf():
                raise ValueError("an entity starts with an I tag; expected a B tag, as in IOB2")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: {sum(losses) / len(losses):.4f} nats a word")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="?", help="a file of words and tags (default: simulated)")
    parser.add_argument("--epochs", type=int, default=8, help="default: 8")
    options = parser.parse_args(arguments)
    sentences = list(
        tagging.read_tagged(options.corpus) if options.corpus else simulate_sentences()
    )
    if len(sentences) < 2:
        raise ValueError(f"the corpus has {len(sentences)} sentences; expected at least 2")
    tag_names = sorted({tag for pairs in sentences for _, tag in pairs})
    held_out = sentences[::5]
    del sentences[::5]

    torch.manual_seed(0)
    encoder, crf = Encoder(len(tag_names)), interop.CRF.from_tags(tag_names, batch_first=True)
    train(encoder, crf, list(make_batches(sentences, tag_names)), options.epochs)

    encoder.eval()
    predicted = [
        [tag_names[tag] for tag in path]
        for features, _, mask in make_batches(held_out, tag_names)
        for path in crf.decode(encoder(features, mask), mask)
    ]
    print(tagging.score_entities([[tag for _, tag in pairs] for pairs in held_out], predicted))


if __name__ == "__main__":
    run_main(main)
