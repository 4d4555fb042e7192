"""Text in files that people open with a spreadsheet."""

import re

# A leading quote counts too, since a spreadsheet takes it off a cell that it finds between tabs.
_FORMULA = re.compile(r'[\t\r]|[\s"]*[=+@-]')
_NUMBER = re.compile(r"\s*[-+][0-9.,]+([eE][-+]?[0-9]+)?\s*")


def inert(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
