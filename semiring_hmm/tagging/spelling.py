"""Features of a word's spelling, in any language and script.

Saved taggers hold these features as text: a change to them needs a new file version.
"""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

CHAIN_LENGTHS = {"suffix": 5, "prefix": 3, "variant": 2, "stem": 2, "shape": 2, "length": 1}
"""Features come in chains of this many, each feature implying the next, as "ing" implies "ng"."""

BIAS = "any word"
_MAX_LENGTH_FEATURE = 10


def find_features(
    word: str,
    variant_tag: str | None,
    frequent_tags: Mapping[str, str],
    lookups: Sequence[Callable[[str], int | None]],
) -> tuple[int, ...]:
    """For each chain, return the row of the most specific feature that its lookup finds, or 0.

    `frequent_tags` gives a tag for each training word in lower case. `variant_tag` is that
    of this word in another case, or None to look that up.
    """
    by_suffix, by_prefix, by_variant, by_stem, by_shape, by_length = lookups
    lower = word.lower()
    if variant_tag is None:
        variant_tag = frequent_tags.get(lower, "")
    length = len(lower)
    if length > 2 and (stem_tag := frequent_tags.get(lower[:-1])):
        ending = lower[-1:]
    elif length > 3 and (stem_tag := frequent_tags.get(lower[:-2])):
        ending = lower[-2:]
    elif length > 4 and (stem_tag := frequent_tags.get(lower[:-3])):
        ending = lower[-3:]
    else:
        stem_tag = ending = ""
    shape, length_and_case, case = _get_shape_features(word.translate(_CHARACTER_CLASSES))
    # A line break marks where the word ends, so that a short word differs from an affix.
    padded = f"\n\n\n\n{lower}\n\n"
    return (
        by_suffix(padded[-7:-2])
        or by_suffix(padded[-6:-2])
        or by_suffix(padded[-5:-2])
        or by_suffix(padded[-4:-2])
        or by_suffix(padded[-3:-2])
        or 0,
        by_prefix(padded[4:7]) or by_prefix(padded[4:6]) or by_prefix(padded[4:5]) or 0,
        by_variant(f"{variant_tag}\t{case}") or by_variant(variant_tag) or 0,
        by_stem(f"{stem_tag}\t{ending}") or by_stem(stem_tag) or 0,
        by_shape(shape) or by_shape(BIAS) or 0,
        by_length(length_and_case) or 0,
    )


class _CharacterClasses(dict[int, str]):
    """Letters become the initial of their script, in their own case: "Ωμέγα-3" is "Ggggg-9"."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] == "L":
            script = unicodedata.name(character, "X")[0]
            character_class = script if character.isupper() else script.lower()
        elif category[0] == "M":
            character_class = ""  # An accent or vowel sign is part of its letter.
        elif category[0] == "N":
            character_class = "9"
        else:
            character_class = {"Sc": "$", "So": "©"}.get(category, character)
        self[code] = character_class
        return character_class


_CHARACTER_CLASSES = _CharacterClasses()


@lru_cache(maxsize=4096)
def _get_shape_features(classes: str) -> tuple[str, str, str]:
    shape = "".join([character_class for character_class, _ in groupby(classes)])
    case = shape[:2]
    return shape, f"{min(len(classes), _MAX_LENGTH_FEATURE)} {case}", case
