"""Helpers for messages that hold other people's text."""

import difflib
import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, marks that reorder a line, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Lines of YAML or PEM, a map, or base64: of a kubeconfig, of PEM, of JSON as in a JWT, or of anything long.
_CONTENT = re.compile(r"[\r\n]|\{.*:|: .*: |YXBpVmVyc2lvb|LS0tLS1CRUdJT|-----BEGIN|eyJ[\w+-]{16}|[A-Za-z0-9+/]{200}")


def is_content(path: object) -> bool:
    """Whether what was given as a path looks like the content of a file, which may hold secrets."""
    return bool(_CONTENT.search(str(path)[:4096]))


def shown_path(path: object) -> str:
    return "<not shown, as it looks like a file's content and not its path>" if is_content(path) else str(path)


def printable(text: str) -> str:
    """The text as one line that cannot steer a terminal or forge a log entry."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def truncated(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, ending in dots if some were cut."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def first_few(parts: Sequence[str], limit: int, separator: str = ", ") -> str:
    """At most `limit` of the parts, and how many more there are: "a, b and 3 more", or "a; b; and 3 more"."""
    shown, more = separator.join(parts[:limit]), len(parts) - limit
    return shown if more <= 0 else f"{shown}{'; ' if separator == '; ' else ' '}and {more} more"


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """What to tell someone who wrote an unknown name: the nearest valid one, or all of them if none is near."""
    by_lower = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lower, n=1):
        return f'did you mean "{by_lower[nearest[0]]}"?'
    return f"choose from {', '.join(by_lower.values())}"
