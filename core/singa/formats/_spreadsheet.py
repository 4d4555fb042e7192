"""Text in files that people open with a spreadsheet."""

import re

# Leading quotes are skipped, since a spreadsheet strips them from a cell of a tab-separated file.
_FORMULA = re.compile(r'[\t\r]|[\s"]*[=+@-]')
_NUMBER = re.compile(r"\s*[-+][0-9.,]+([eE][-+]?[0-9]+)?\s*")


def escape_formula(text: str) -> str:
    """`text` with an apostrophe in front if a spreadsheet would take it for a formula, and otherwise unchanged."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
