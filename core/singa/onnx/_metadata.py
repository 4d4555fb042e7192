"""The metadata keys of ``singa export`` that stop being true when a graph's inputs or outputs are changed."""

ABOUT_INPUTS = frozenset({"preparation", "tokenizer", "max_length"})
ABOUT_OUTPUTS = frozenset({"output", "classes"})
