"""The sizes at which a log changes form. None affects what is read back."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Thresholds:
    tail_bytes: int = 16 * 2**10  # compressed; beyond it the tail becomes a page
    page_bytes: int = 2**20  # before compression; a page takes no further frame beyond it
    chunk_bytes: int = 4 * 2**20  # the most in one stored record
    generation_factor: float = 6  # a generation ends at this many times the live state,
    generation_bytes: int = 256 * 2**10  # plus this
