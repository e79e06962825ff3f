"""Removal of credentials from text that may contain a URL."""

import re

_MASK = "***"
# `Path` collapses the two slashes to one. A password that is not percent-encoded may contain a space.
_URL = re.compile(
    r"(?<=[a-z0-9])(?P<separator>://?)(?!/)"
    r"(?P<userinfo>(?:[^\s/:@]{1,256}:(?!\d{1,5}[/:,;)])[^\n/]{0,256}(?=@))?\S{0,2048}@)?"
    r"(?P<location>\S*)",
    re.IGNORECASE,
)
_PUBLIC_PREFIX = re.compile(r"[^/?#]*(?:/[^/?#=&]*(?![^/?#]))*")
_TRAILING_PUNCTUATION = "'\"),:;]}"


def redact_urls(text: str) -> str:
    """Mask the user information, query and `key=value` path segments of each URL in `text`.

    IP cameras accept a password in any of the three.
    """
    return _URL.sub(_redact_match, text)


def _redact_match(match: re.Match[str]) -> str:
    userinfo, location = match["userinfo"] or "", match["location"].rstrip(_TRAILING_PUNCTUATION)
    punctuation = match["location"][len(location) :]
    if re.search(r"[/?#]", userinfo):  # The `@` may be in a query, so `location` may be part of a password.
        return f"{match['separator']}{_MASK}{punctuation}"
    public_prefix = _PUBLIC_PREFIX.match(location)
    assert public_prefix
    if public_prefix.end() < len(location):
        location = location[: public_prefix.end() + 1] + _MASK
    return f"{match['separator']}{_MASK + '@' if userinfo else ''}{location}{punctuation}"
