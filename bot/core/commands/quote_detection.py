"""Distinguishes the author's own lines in a Markdown comment from quoted, fenced and hidden lines."""

import re
from collections.abc import Mapping, Sequence
from html.parser import HTMLParser
from typing import Literal

from markdown_it import MarkdownIt

QuoteContext = Literal["unquoted", "under-quote"]

_MARKDOWN = MarkdownIt("commonmark")
_MARKER = "\ue000"
_MARKED_LINE_NUMBER = re.compile(rf"{_MARKER}(\d+){_MARKER}")
_IGNORED_TAGS = frozenset({"pre", "script", "style", "template", "textarea", "del", "s", "strike", "q", "samp"})


def classify_lines(lines: Sequence[str], columns: Mapping[int, int]) -> dict[int, QuoteContext]:
    """Return the quote context of the text at each (line number, column) in `columns`, omitting ignored lines.

    A marker is inserted at each position, the comment is rendered, and the markers are located in the HTML. So raw
    HTML, comments and multi-line code spans need no special cases.
    """
    marked_lines = [line.replace(_MARKER, "?") for line in lines]
    for line_number, column in columns.items():
        marked_lines[line_number] = (
            f"{marked_lines[line_number][:column]}{_MARKER}{line_number}{_MARKER}{marked_lines[line_number][column:]}"
        )
    tokens = _MARKDOWN.parse("\n".join(marked_lines))
    lines_by_token_type = {
        token_type: {
            line_number
            for token in tokens
            if token.type == token_type and token.map
            for line_number in range(*token.map)
        }
        for token_type in ("blockquote_open", "fence")
    }
    locator = _MarkerLocator(columns)
    # HTMLParser fails on an unknown `<![`, which a browser parses as a comment.
    locator.feed(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}).replace("<![", "<!x") + "<p>")
    contexts: dict[int, QuoteContext] = {}
    in_gitlab_quote = False
    for line_number, line in enumerate(lines):
        if line.strip() == ">>>" and line_number not in lines_by_token_type["fence"]:
            in_gitlab_quote = not in_gitlab_quote
        if (
            line_number not in locator.tag_depths_by_line
            or in_gitlab_quote
            or (locator.tag_depths_by_line[line_number]["code"] and "`" not in line[: columns[line_number]])
        ):
            continue
        if line_number in lines_by_token_type["blockquote_open"]:
            contexts[line_number] = "under-quote"
        elif not locator.tag_depths_by_line[line_number]["blockquote"]:
            contexts[line_number] = "unquoted"
    return contexts


class _MarkerLocator(HTMLParser):
    def __init__(self, columns: Mapping[int, int]) -> None:
        super().__init__()
        self._line_numbers = {str(line_number): line_number for line_number in columns}
        self._tag_depths = dict.fromkeys((*_IGNORED_TAGS, "blockquote", "code"), 0)
        self.tag_depths_by_line: dict[int, dict[str, int]] = {}

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._tag_depths:
            self._tag_depths[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if self._tag_depths.get(tag):
            self._tag_depths[tag] -= 1

    def handle_data(self, data: str) -> None:
        if not any(self._tag_depths[tag] for tag in _IGNORED_TAGS):
            for marker in filter(self._line_numbers.__contains__, _MARKED_LINE_NUMBER.findall(data)):
                self.tag_depths_by_line[self._line_numbers[marker]] = dict(self._tag_depths)
