"""Part-of-speech tagging: bigram, trigram and lexicalised models decoded by the engine."""

from .entities import EntityScores, score_entities
from .evaluation import Confusion, Evaluation
from .reading import read_tagged
from .tagger import Tagger, Tagging
from .transitions import TagState

__all__ = [
    "Confusion",
    "EntityScores",
    "Evaluation",
    "TagState",
    "Tagger",
    "Tagging",
    "read_tagged",
    "score_entities",
]
