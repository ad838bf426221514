"""Names in a message. The command line imports this as it starts, so it must import nothing heavy."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 10) -> str:
    """Lists the first names, and says how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
