"""Writes a decimal as text that SQLite compares and sorts by value.

SQLite has no exact decimal type, and a collation of our own would be missing from other programs.
So the number is put between tabs and spaces, which SQLite skips when it reads text as a number:
those in front give the order, and the spaces behind stand for the zeros at the end of the
fraction. The collation RTRIM ignores the latter, which makes 1.5 equal to 1.50.
"""

from __future__ import annotations

from decimal import Decimal

from jobshape.table._column import as_numeric


def sortable_text(number: Decimal) -> str:
    """Return the cell for a number."""
    whole, _, fraction = f"{as_numeric(number).copy_abs():f}".partition(".")
    places = fraction.rstrip("0")
    text = whole + (f".{places}" if places else "") + " " * (len(fraction) - len(places))
    # A tab sorts before a space. So each run of tabs puts larger counts first.
    if number >= 0:
        return f"{' ' * len(whole)}\t{text}"
    counts = [len(whole), *(int(digit) + 1 for digit in whole + places), 0]
    return "".join("\t" * count + " " for count in counts) + f"-{text}"


def read_sortable(cell: str) -> Decimal:
    """Return the number in a cell, with the places that it was given."""
    text, zeros = cell.strip(), len(cell) - len(cell.rstrip())
    return Decimal(text + "." * (zeros > 0 and "." not in text) + "0" * zeros)


def sortable_check(name: str) -> str:
    """Return a condition that rejects a number written without the blanks, which would not sort."""
    number = f"trim({name}, char(9, 32))"
    return (
        f"unicode({name}) IN (9, 32)"
        f" AND ltrim({number}, '-') GLOB '[0-9]*' AND {number} NOT GLOB '?*[^0-9.]*'"
    )
