"""Hashes that are the same in every process and on every machine."""

import hashlib
import json


def digest(*parts: object) -> str:
    """20 hexadecimal digits that identify JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that depends on the values alone."""
    return int(digest(*parts)[:8], 16)
