"""Parses YAML into plain data with line numbers, within limits on size, nesting and alias expansion.

Scalars stay text, so that `1.10` and a login such as `007` are preserved; the models convert numbers and booleans.
"""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from bot.core.util.diagnostic import Diagnostic
from bot.core.util.suggestions import quote_value

MAX_BYTES = 512 * 1024
MAX_DEPTH = 24
MAX_VALUES = 50_000
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES

KeyPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "value", "map", "seq")}
_DEPTH_LIMIT_MESSAGE = f"This is nested more than {MAX_DEPTH} levels deep."
_SIZE_LIMIT_MESSAGE = (
    f"With its aliases expanded, the file holds more than {MAX_VALUES:,} keys and values "
    f"or {MAX_EXPANDED_CHARACTERS // 1024**2} MiB."
)
_HINTS = {
    "character '@'": "Put a name that starts with @ in quotes.",
    "character '\\t'": "Indent with spaces, not tabs.",
    "alias": "Put a glob that starts with * in quotes.",
    "another document": "Keep to one document: remove the second '---'.",
    "mapping values are not allowed": "Check the indentation, and put text that holds ': ' in quotes.",
}


class ConfigError(Exception):
    """A configuration file is invalid."""

    def __init__(self, diagnostics: tuple[Diagnostic, ...]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


@dataclass(slots=True)
class YamlDocument:
    file: str
    data: object = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def create_diagnostic(self, key_path: KeyPath, message: str) -> Diagnostic:
        """Return a diagnostic at the line of `key_path`, or of its nearest ancestor that the file contains."""
        ancestor_lines = (self.lines.get(key_path[:length]) for length in range(len(key_path), -1, -1))
        return Diagnostic(message, self.file, next(filter(None, ancestor_lines), 1))


def decode_utf8(content: bytes, file: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError((Diagnostic("This is not UTF-8 text. Save the file as UTF-8.", file, line),)) from None


def parse_yaml_document(content: bytes, file: str, typed_key: str | None = None) -> YamlDocument:
    """Parse `content`, or raise ConfigError. Values under the top-level key `typed_key` keep their YAML types."""
    if len(content) > MAX_BYTES:
        raise ConfigError(
            (
                Diagnostic(
                    f"The file has {len(content):,} bytes, and cannot be larger than {MAX_BYTES // 1024} KiB.", file, 1
                ),
            )
        )
    document = YamlDocument(file)
    node = _compose_nodes(decode_utf8(content, file), file)
    if node is not None:
        document.data = _NodeConverter(document, typed_key).convert_node(node, ())
    return document


class _LimitExceededError(ComposerError):
    pass


class _BoundedComposer(Composer):
    """Raises at a limit without parsing the rest of the file, since parsing is the slow part."""

    _node_count = _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._node_count += 1
        if self._node_count > MAX_VALUES or self._depth > MAX_DEPTH:
            problem = _DEPTH_LIMIT_MESSAGE if self._depth > MAX_DEPTH else _SIZE_LIMIT_MESSAGE
            raise _LimitExceededError(problem=problem, problem_mark=self.parser.peek_event().start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _compose_nodes(text: str, file: str) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            node: Node | None = yaml.compose(text)
    except _LimitExceededError as error:
        message, line = error.problem, error.problem_mark.line + 1
    except MarkedYAMLError as error:
        message, line = _describe_syntax_error(error, text)
    except ReaderError as error:
        message, line = (
            "This line contains a control character. Save the file as UTF-8 text.",
            text.count("\n", 0, error.position) + 1,
        )
    # ruamel.yaml asserts on an unknown %YAML version, and lets chr() fail on an escape past Unicode.
    except YAMLError, AssertionError, ValueError, OverflowError:
        message, line = "This is not valid YAML.", 1
    else:
        return node
    raise ConfigError((Diagnostic(message, file, line),))


def _describe_syntax_error(error: MarkedYAMLError, text: str) -> tuple[str, int]:
    parser_message = ", ".join(filter(None, (error.context, error.problem)))[:200]
    is_unclosed = error.context_mark and (
        "flow" in parser_message or "quoted" in parser_message or "simple key" in parser_message
    )
    mark = error.context_mark if is_unclosed else error.problem_mark
    line = mark.line + 1 if mark else 1
    # The parser often reports these two errors one line too late.
    for line_number, source_line in list(enumerate(text.splitlines(), 1))[max(line - 2, 0) : line]:
        if "\u00a0" in source_line.partition("#")[0]:
            return "This line has a non-breaking space. Replace it with an ordinary space.", line_number
        if source_line.startswith("```"):
            return "This line is a Markdown fence. Remove it.", line_number
    hint = next((hint for marker, hint in _HINTS.items() if marker in parser_message), "")
    return f"This is not valid YAML: {parser_message}. {hint}".strip(), line


class _NodeConverter:
    def __init__(self, document: YamlDocument, typed_key: str | None) -> None:
        self._document = document
        self._typed_key = typed_key
        self._node_count = 0
        self._character_count = 0

    def convert_node(self, node: Node, key_path: KeyPath) -> object:
        self._validate_node(node, len(key_path))
        self._document.lines.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self.convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            entries = self._collect_entries(node, len(key_path))
            self._document.lines.update(
                {(*key_path, name): key.start_mark.line + 1 for name, (key, _) in entries.items()}
            )
            return {name: self.convert_node(value, (*key_path, name)) for name, (_, value) in entries.items()}
        if len(key_path) > 2 and key_path[0] == self._typed_key:
            return self._convert_typed_scalar(node)
        is_list_item_text = key_path and isinstance(key_path[-1], int) and node.value
        return None if node.tag == _TAG + "null" and not is_list_item_text else node.value

    def _collect_entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        explicit: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    self._validate_node(source, depth + 1)
                    if not isinstance(source, MappingNode):
                        raise self._create_error(key, "'<<' takes a mapping, or a list of them.")
                    merged = self._collect_entries(source, depth + 1) | merged
                continue
            self._validate_node(key, depth)
            if not isinstance(key, ScalarNode):
                raise self._create_error(key, "A key must be plain text. Put text that starts with '{' in quotes.")
            if key.value in explicit:
                first_line = explicit[key.value][0].start_mark.line + 1
                raise self._create_error(
                    key, f"The key {quote_value(key.value)} is already on line {first_line}. Keep one."
                )
            explicit[key.value] = (key, value)
        return merged | explicit

    def _convert_typed_scalar(self, node: Node) -> object:
        kind = str(node.tag).removeprefix(_TAG)
        if kind not in ("int", "float", "bool", "null"):
            return node.value
        try:
            value = YAML(typ="safe", pure=True).constructor.construct_object(node)
        except ValueError, KeyError, IndexError:
            raise self._create_error(
                node, f"{quote_value(node.value)} is not a valid {kind}. If it is text, quote it."
            ) from None
        # An account id with a leading zero, or a version such as 1.10, would change if it became a number.
        return node.value if kind in ("int", "float") and not _is_lossless_number(value, node.value) else value

    def _validate_node(self, node: Node, depth: int) -> None:
        self._node_count += 1
        if isinstance(node, ScalarNode):
            self._character_count += len(node.value)
            try:
                # JSON, which is valid YAML, escapes a character such as an emoji as a surrogate pair.
                node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                raise self._create_error(
                    node, "This escape is half of a character. Type the character itself."
                ) from None
        if depth > MAX_DEPTH:
            raise self._create_error(node, _DEPTH_LIMIT_MESSAGE)
        if self._node_count > MAX_VALUES or self._character_count > MAX_EXPANDED_CHARACTERS:
            raise self._create_error(node, _SIZE_LIMIT_MESSAGE)
        if node.tag not in _PLAIN_TAGS:
            raise self._create_error(node, "YAML tags are not supported. Put text that starts with '!' in quotes.")

    def _create_error(self, node: Node, message: str) -> ConfigError:
        return ConfigError((Diagnostic(message, self._document.file, node.start_mark.line + 1),))


def _is_lossless_number(value: float, text: str) -> bool:
    return (isinstance(value, int) or math.isfinite(value)) and str(value) == text
