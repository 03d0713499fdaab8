"""The DNA, RNA and protein alphabets, which fold case and have ambiguity codes."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping

DNA, RNA, PROTEIN = "ACGT", "ACGU", "ACDEFGHIKLMNPQRSTVWY"

_DNA_CODES = {
    **{"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"},
    **{"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": DNA},
}
AMBIGUITY_CODES = {
    DNA: _DNA_CODES,
    RNA: {code: bases.replace("T", "U") for code, bases in _DNA_CODES.items()},
    # Selenocysteine (U) and pyrrolysine (O) are scored as their precursors, as in HMMER.
    PROTEIN: {"B": "DN", "J": "IL", "Z": "EQ", "U": "C", "O": "K", "X": PROTEIN, "*": PROTEIN},
}
"""For each alphabet, the residues that each IUPAC code stands for."""

# English text is over 10% B, J, O, U and Z; a protein has almost none.
_MAX_RARE_FRACTION, _MAX_PLAUSIBLE_RARE_FRACTION = 0.01, 0.05


def get_aliases(symbols: Collection[Hashable]) -> dict[str, str]:
    """Return the symbols that each other letter stands for, if `symbols` are biological.

    They are if they are exactly the residues of DNA, RNA or proteins, in one case and any order.
    """
    if len(symbols) not in (len(DNA), len(PROTEIN)):
        return {}
    for residues, codes in AMBIGUITY_CODES.items():
        for convert, swap in (str.upper, str.lower), (str.lower, str.upper):
            if set(symbols) == set(convert(residues)):
                aliases = {swap(residue): convert(residue) for residue in residues}
                for code, members in codes.items():
                    aliases[code] = aliases[code.lower()] = convert(members)
                return aliases
    return {}


def infer_residues(letter_counts: Mapping[str, int]) -> str | None:
    """Return the biological alphabet of text with `letter_counts`, or None if it has none.

    Raises:
        ValueError: The text could be biological or not, and the two readings differ.
    """
    counts = Counter[str]()
    for letter, count in letter_counts.items():
        counts[letter.upper()] += count
    letters = {letter for letter in counts if letter.isalpha()}

    def get_fraction(selected: str) -> float:
        return sum(counts[letter] for letter in selected) / counts.total()

    residues = RNA if "U" in letters else DNA
    if letters <= {*residues, *AMBIGUITY_CODES[residues]}:
        is_complete = letters >= set(residues)
        is_certain = is_complete and get_fraction(residues + "N") >= 0.5
        is_plausible = is_complete or (len(letters) > 2 and letters <= {*residues, "N"})
    else:
        residues, rare_fraction = PROTEIN, get_fraction("BJOUZ")
        residue_count = len(letters & set(PROTEIN))
        is_complete = residue_count >= 16 and rare_fraction <= _MAX_PLAUSIBLE_RARE_FRACTION
        is_certain = is_complete and rare_fraction <= _MAX_RARE_FRACTION
        is_plausible = residue_count >= 8 and rare_fraction <= _MAX_PLAUSIBLE_RARE_FRACTION
    has_only_residues = set(counts) <= {*residues, *AMBIGUITY_CODES[residues]}
    if is_certain and has_only_residues:
        return residues.lower() if "".join(letter_counts).islower() else residues
    has_both_cases = len(counts) < len(letter_counts)
    if (is_plausible and has_both_cases) or (is_complete and has_only_residues):
        name = {DNA: "DNA", RNA: "RNA", PROTEIN: "protein"}[residues]
        raise ValueError(
            f"the symbols are ambiguous. For {name}, with case ignored and ambiguity codes, pass "
            f"symbols={residues!r}. For {len(letter_counts)} distinct symbols, pass "
            f"symbols={''.join(sorted(letter_counts))!r}"
        )
    return None
