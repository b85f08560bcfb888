"""Reads files of settings, and masks their secrets so that they still parse."""

from __future__ import annotations

import configparser
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from yaml.representer import SafeRepresenter

from leakrepro.probe.secrets.names import is_secret_name, secrecy_of
from leakrepro.probe.secrets.text import Span, argument_spans, masked, setting_spans
from leakrepro.redaction.literals import literal_spans
from leakrepro.redaction.redactor import Redactor

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".gin")
MAX_BYTES = 256 * 1024
# A list of this many records is a table of data.
MAX_RECORDS = 20
_PARSED_AS_YAML = (".yaml", ".yml", ".json")
_VOCABULARY = re.compile(r"vocab|encoder|tokens|(2|_to_)(id|idx|index)|stoi", re.IGNORECASE)
# No section of settings has this many entries, all of them numbers.
_SURELY_A_VOCABULARY = 100
_COMMENT = re.compile(r"#.*")


class UnreadableSettings(Exception):
    """A file of settings cannot be masked. The message says why, and reads on from "left out"."""


class SettingsFile:
    """A parsed file of settings, in any of the formats of `SUFFIXES`."""

    def __init__(self, path: Path) -> None:
        self._suffix, self._stem = path.suffix.lower(), path.stem
        # All that a file such as secrets.yaml holds is secret.
        self._name = path.stem if is_secret_name(path.stem) else ""
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableSettings(f"over {MAX_BYTES // 1024} KiB")
        try:
            self._text = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UnreadableSettings("not UTF-8") from None
        self._documents = self._parse(self._text)

    @property
    def is_table(self) -> bool:
        """Whether the file holds rows of data, and not settings."""
        if any(isinstance(one, SequenceNode) and one.value for one in self._documents):
            return self._suffix == ".json" or self._has_many_records()
        return self._suffix == ".json" and self._has_many_records()

    def secrets(self) -> Iterator[str]:
        if self._suffix == ".gin":
            yield from (self._text[start:end] for start, end in literal_spans(self._text))
        for node, spans in self._scalars(self._documents):
            yield from (node.value[start:end] for start, end in spans)

    def redacted(self, redactor: Redactor) -> str:
        """The text with its secrets masked. The layout, comments and line numbers are kept."""
        changes = self._changes(self._documents, redactor)
        if self._suffix in _PARSED_AS_YAML:
            text = self._with_scalars_replaced(changes, redactor)
        elif self._suffix == ".gin":
            text = redactor.code(self._text)
        else:
            text = self._with_values_replaced(changes, redactor)
        if self._changes(self._parse(text), redactor):
            raise UnreadableSettings("it holds a secret in a spelling that cannot be masked")
        return text

    def _parse(self, text: str) -> list[Node]:
        try:
            if self._suffix in _PARSED_AS_YAML:
                return list(yaml.compose_all(self._as_yaml(text), yaml.SafeLoader))
            if self._suffix == ".gin":
                return []
            values = tomllib.loads(text) if self._suffix == ".toml" else _ini_values(text)
            plain = json.loads(json.dumps(values, default=str))
            return [SafeRepresenter().represent_data(plain)]
        except (yaml.YAMLError, configparser.Error, ValueError, RecursionError):
            kind = self._suffix[1:].upper()
            raise UnreadableSettings(f"not valid {kind}, so its secrets cannot be told") from None

    def _as_yaml(self, text: str) -> str:
        """Replaces JSON's tabs, so that the YAML parser, which gives positions, can read it."""
        return text.replace("\t", " ") if self._suffix == ".json" else text

    def _has_many_records(self) -> bool:
        for _, node in self._nodes(self._documents):
            items = [] if isinstance(node, ScalarNode) else node.value
            values = [item[1] for item in items] if isinstance(node, MappingNode) else items
            shapes = [
                tuple(str(key.value) for key, _ in value.value)
                for value in values
                if isinstance(value, MappingNode)
            ]
            is_long = isinstance(node, SequenceNode) and len(values) >= 10 * MAX_RECORDS
            if is_long or (len(shapes) >= MAX_RECORDS and len(set(shapes)) == 1):
                return True
        return False

    def _nodes(self, documents: list[Node]) -> Iterator[tuple[str, Node]]:
        """Every node with its dotted name. An alias is followed again if its name says more."""
        waiting = [(self._name, document) for document in documents]
        seen = set()
        while waiting:
            name, node = waiting.pop()
            if (mark := (id(node), secrecy_of(name))) in seen:
                continue
            seen.add(mark)
            yield name, node
            if isinstance(node, SequenceNode):
                waiting += [(name, item) for item in node.value]
            elif isinstance(node, MappingNode):
                waiting += [("", key) for key, _ in node.value]
                if not _is_vocabulary(self._stem + name, node):
                    waiting += [(f"{name}.{key}", value) for key, value in _entries(node)]

    def _scalars(self, documents: list[Node]) -> Iterator[tuple[ScalarNode, list[Span]]]:
        for name, node in self._nodes(documents):
            if isinstance(node, ScalarNode):
                yield node, setting_spans(name, node.value)
            elif isinstance(node, SequenceNode):  # it may be a command line
                words = [item for item in node.value if isinstance(item, ScalarNode)]
                if any(word.value.startswith("-") for word in words) or len(words) == 2:
                    yield from zip(words, argument_spans(word.value for word in words))

    def _changes(self, documents: list[Node], redactor: Redactor) -> dict[ScalarNode, list[Span]]:
        found: dict[ScalarNode, list[Span]] = {}
        for node, spans in self._scalars(documents):
            found.setdefault(node, redactor.unnamed_spans(node.value)).extend(spans)
        return {one: spans for one, spans in found.items() if masked(one.value, spans) != one.value}

    def _with_scalars_replaced(
        self, changes: dict[ScalarNode, list[Span]], redactor: Redactor
    ) -> str:
        # A node's own start would take in its anchor and its tag.
        new = {node.end_mark.index: masked(node.value, spans) for node, spans in changes.items()}
        tokens = yaml.scan(self._as_yaml(self._text), yaml.SafeLoader)
        kept, done = [], 0
        for token in (token for token in tokens if isinstance(token, yaml.ScalarToken)):
            start, end = token.start_mark.index, token.end_mark.index
            scalar = self._text[start:end]
            if end in new:
                breaks = "".join(re.findall(r"\r?\n", scalar))
                scalar = json.dumps(new[end], ensure_ascii=False) + breaks
            kept += [_without_secrets_in_comments(self._text[done:start], redactor), scalar]
            done = end
        return "".join(kept) + _without_secrets_in_comments(self._text[done:], redactor)

    def _with_values_replaced(
        self, changes: dict[ScalarNode, list[Span]], redactor: Redactor
    ) -> str:
        text = self._text
        for node, spans in changes.items():
            is_number = not node.tag.endswith(":str")
            lines = (line for start, end in spans for line in node.value[start:end].splitlines())
            for line in filter(None, map(str.strip, lines)):
                spellings = "|".join(map(re.escape, {line, json.dumps(line)[1:-1]}))
                # Not where the same word is a name.
                value = rf"(?<![^\W_])(?:{spellings})(?![^\W_]|[\w.-]* *=[^=\n\"'])"
                text = re.sub(value, '"***"' if is_number else "***", text)
        if self._suffix == ".toml":
            return _without_secrets_in_comments(text, redactor)
        return redactor.text(text)  # also the values that a later one of the same name hides


def _entries(mapping: MappingNode) -> Iterator[tuple[str, Node]]:
    """A mapping's keys and values. `{name: HF_TOKEN, value: …}` counts as one, as in Kubernetes."""
    entries = [(key.value, value) for key, value in mapping.value if isinstance(key, ScalarNode)]
    labels = [v.value for k, v in entries if k in ("name", "key") and isinstance(v, ScalarNode)]
    for key, value in entries:
        yield labels[0] if key == "value" and labels else key, value


def _is_vocabulary(name: str, mapping: MappingNode) -> bool:
    """Whether a mapping numbers words, as a tokenizer's does. "password" may be one of them."""
    is_numbered = all(value.tag.endswith(":int") for _, value in mapping.value)
    is_long = len(mapping.value) >= _SURELY_A_VOCABULARY
    return is_numbered and (is_long or bool(_VOCABULARY.search(name)))


def _ini_values(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    # Such a file often begins without a section.
    parser.read_file(io.StringIO("[DEFAULT]\n" + text, newline=None))
    return {name: {k: v or "" for k, v in section.items()} for name, section in parser.items()}


def _without_secrets_in_comments(text: str, redactor: Redactor) -> str:
    return _COMMENT.sub(lambda comment: redactor.text(comment[0]), text)
