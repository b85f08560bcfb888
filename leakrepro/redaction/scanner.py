"""Finds the keys of well-known services, with the patterns of detect-secrets."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from leakrepro.probe.secrets.generated_text import looks_generated
from leakrepro.probe.secrets.text import Span

# These match addresses, and placeholders such as "user:password@". URLs have their own rule.
_UNUSED = ("Public IP (ipv4)", "Basic Auth Credentials")
_TOKEN = re.compile(r"[\w+/.-]+=*")


def scanner_spans(text: str) -> Iterator[Span]:
    """The keys in a text. Only the patterns are used: nothing is sent away to be verified."""
    if not looks_generated(text):
        return
    for pattern in _patterns():
        for found in pattern.finditer(text):
            # A pattern may take in the name and the quotes as well.
            tokens = _TOKEN.finditer(text, *found.span())
            yield from (token.span() for token in tokens if looks_generated(token[0]))


@functools.cache
def _patterns() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    detectors: dict[str, type] = get_mapping_from_secret_type_to_class()
    return [
        pattern
        for name, detector in detectors.items()
        if issubclass(detector, RegexBasedDetector) and name not in _UNUSED
        for pattern in detector().denylist
    ]
