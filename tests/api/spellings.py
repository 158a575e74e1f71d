"""Quantities and their values. e2e/ asks a real API server about the same ones."""

from fractions import Fraction

VALUES = {
    **{f"3{suffix}": 3 * 1000 ** (power + 1) for power, suffix in enumerate("kMGTPE")},
    **{f"3{suffix}i": 3 * 1024 ** (power + 1) for power, suffix in enumerate("KMGTPE")},
    **{f"3{suffix}": Fraction(3, 1000 ** (power + 1)) for power, suffix in enumerate("mun")},
    "0": 0,
    "007": 7,
    "+2": 2,
    "2.": 2,
    ".5": Fraction(1, 2),
    "0.1": Fraction(1, 10),
    "1.5Gi": 3 * 2**29,
    "0.1Ki": Fraction(512, 5),
    "1e3": 1000,
    "1E3": 1000,
    "1e+3": 1000,
    "12e-1": Fraction(6, 5),
    "1.1n": Fraction(2, 10**9),
    "1e-20": Fraction(1, 10**9),
    "9223372036854775807": 2**63 - 1,
    " 1 ": 1,
    4: 4,
    0.25: Fraction(1, 4),
}
MISSPELLED = [
    "1K",
    "1ki",
    "1GB",
    "1gi",
    "1 Gi",
    "1,5",
    "1_000",
    "0x10",
    "1e",
    "1e3k",
    "1.2.3",
    "--1",
]
