"""Normalises and quotes the text of a table's cells."""

import re
import unicodedata

MAX_CELL_LENGTH = 4096  # of a cell that is interpreted


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def normalize_header(text: str) -> str:
    """Return `valid_from` for each of `Valid From`, ` valid-from ` and `VALID_FROM`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text[:MAX_CELL_LENGTH]).casefold()))


def quote_cell(text: str) -> str:
    """Return `text` in quotes for a message, shortened to 60 characters."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
