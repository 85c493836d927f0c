"""Decides when two spellings are the same name."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
_NEEDS_QUOTE = re.compile(r"^(?=[=+\-@\t\r'])")


def normalize(text: str) -> str:
    """Returns a cell as a name. Tools that hold numbers as floats save 3 as 3.0, which is read as 3."""
    text = unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", text)


def fold(value: str) -> str:
    """Returns a value without the letter case, letter width and full stop that people type in different ways."""
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def whole_number(value: str) -> str:
    """Returns the plain spelling of a whole number such as 02, +2 or 2.00e+00, and an empty text for anything else."""
    if not re.fullmatch(r"[-+]?\d{1,18}(\.\d*(e[-+]?\d\d?)?)?", value, re.IGNORECASE | re.ASCII):
        return ""
    return str(int(number)) if (number := Decimal(value)) == int(number) else ""


def key(header: str) -> str:
    """Returns a header without letter case, spaces, hyphens and underscores, which don't tell columns apart."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", header.translate(_INVISIBLE)).casefold())


def natural(name: str) -> tuple[str, str]:
    """Returns a sort key that puts agent_2 before agent_10."""
    return re.sub(r"\d+", lambda found: f"{len(digits := found[0].lstrip('0')):03}{digits}", name), name


def escaped(text: str) -> str:
    """Adds a quote before text that a spreadsheet would run as a formula."""
    return _NEEDS_QUOTE.sub("'", text)


def listed(names: Iterable[object], most: int = 12) -> str:
    """Joins the first names for a message, and counts the rest."""
    items = [*map(str, names)]
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
