"""The work that the example handlers do."""

import re

_ACCENTED = str.maketrans("aeiouAEIOUcnyCN", "àéîõüÀÉÎÕÜçñýÇÑ")
_BOUNDARIES = {"paragraph": r"\n\s*\n", "sentence": r"(?<=[.!?])\s+", "word": r"\s+"}


def pseudo_localise(paragraph: str, locale: str) -> str:
    """Accented and a third longer, which shows what a real translation would do to a layout."""
    return f"[{locale}] {paragraph.translate(_ACCENTED)} {'~' * (len(paragraph) // 3)}"


def chunk(text: str, *, size: int, overlap: int, split_on: str) -> list[str]:
    """Each chunk ends at the last boundary that fits, or is cut if none does."""
    chunks, start = [], 0
    while len(text) - start > size:
        window = text[start : start + size]
        ends = [match.end() for match in re.finditer(_BOUNDARIES[split_on], window)]
        length = max((end for end in ends if end > overlap), default=size)
        chunks.append(window[:length].strip())
        start += length - overlap
    return [*chunks, text[start:].strip()]
