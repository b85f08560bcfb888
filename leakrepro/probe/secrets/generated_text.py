"""Tells text that a person would write from text that a machine generated."""

from __future__ import annotations

import re

_RUN = re.compile(r"[A-Za-z0-9]{8,}")
# "attention", "inputIds", "VALIDATION", and the short names of models: "resnet152", "imagenet21k".
_WORD = re.compile(r"[A-Za-z][a-z]+([A-Z][a-z]{2,})*|[A-Z]+|(?=.{,11}$)[A-Za-z]+\d{1,3}[a-z]?")
# "word2vec" and "top10recall".
_COMPOUND = re.compile(r"([a-z]{2,12})\d{1,2}([a-z]{2,12})\d?")
_CAPITALIZED = re.compile(r"[A-Z][a-z]{2,}")
_UNPRONOUNCEABLE = re.compile(r"^[^aeiouy]+$|[^aeiouy]{5}|[jq][^aeiouy]", re.IGNORECASE)
_NUMBER = re.compile(r"\d+[kKMGB]?")
_LONG_NUMBER = re.compile(r"\d{4}")
_HEX = re.compile(r"[0-9a-f]{32,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24,}={0,2}")
_CHANGE_OF_CASE = re.compile(r"[a-z][A-Z]")
# "mean", "eng_Latn", "[CLS]": one or two words, and the marks that a vocabulary puts around them.
_TERM = re.compile(r"(?=.{,20}$)[\W_]*([A-Z]?[a-z]{1,12}|[A-Z]{1,8})([_ ][A-Za-z]{1,10})?[\W_]*")
# The rest of a class's name is initials and versions, as in "Wav2Vec2ForCTCModel".
_LEAST_SHARE_OF_WORDS = 0.6


def looks_generated(text: str) -> bool:
    """Whether a text has eight letters and digits in a row that are neither words nor a number."""
    return any(not (_NUMBER.fullmatch(run) or _is_words(run)) for run in _RUN.findall(text))


def looks_random(text: str) -> bool:
    """Whether a text is long and random enough to be taken for a key with no name at all."""
    if not _LONG_RUN.fullmatch(text):
        return False
    if _HEX.fullmatch(text):
        return True
    is_mixed = sum(map(str.isdigit, text)) > 1 and len(_CHANGE_OF_CASE.findall(text)) > 1
    return is_mixed and not _is_class_name(text)


def is_term(text: str) -> bool:
    """Whether a text is short and plain enough to be a vocabulary's entry or an option's name."""
    return bool(_TERM.fullmatch(text)) and not looks_generated(text)


def _is_words(run: str) -> bool:
    if compound := _COMPOUND.fullmatch(run):
        return not any(map(_UNPRONOUNCEABLE.search, compound.groups()))
    return bool(_WORD.fullmatch(run)) or _is_class_name(run)


def _is_class_name(run: str) -> bool:
    lengths = [len(one) for one in _CAPITALIZED.findall(run) if not _UNPRONOUNCEABLE.search(one)]
    if len(lengths) < 2 or _LONG_NUMBER.search(run):
        return False
    # Chance makes many words of three letters, and few long ones.
    return sum(lengths) >= max(_LEAST_SHARE_OF_WORDS * len(run), 4.4 * len(lengths))
