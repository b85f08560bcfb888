"""The words for why a job failed, and for what retains a leak."""

from __future__ import annotations

from leakrepro.analysis.results import Failure, Suspect
from leakrepro.report.words.sentences import Sentences

# Of the notes that come from `analysis.postmortem` and `analysis.suspects`.
SENTENCES: Sentences = {}


def describe_failure(failure: Failure) -> Failure:
    """The report's form of what `find_failure` found."""
    return failure


def describe_suspect(suspect: Suspect) -> Suspect:
    """The report's form of one of a finding's suspects."""
    return suspect
