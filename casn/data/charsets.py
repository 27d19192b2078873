"""The encodings in which users' tables and lists are read."""

from charset_normalizer import CharsetMatch, from_bytes

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""Excel's plain "CSV" is cp1252 in Western Europe and America."""


def decoded(content: bytes) -> CharsetMatch | None:
    # A table is too odd a text to judge by its letters. With no sample of them, UTF-8 wins
    # whenever it fits.
    return from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
