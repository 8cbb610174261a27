"""Renders the dependencies between roots as a Mermaid graph, if the waves table does not already show them."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping

from bot.core.status.member_view import MemberView
from bot.render.note.waves_table import index_waves
from bot.render.text.blocks import MarkdownBlock, create_block
from bot.render.text.formatting import join_words, truncate_name
from bot.render.text.markdown import escape_invisible_characters, format_code_block

MAX_NODES = 16
MAX_EDGES = 24
MAX_SOURCE_LENGTH = 2000
"""Forges refuse to render a longer graph, or ask for confirmation."""
GRAPH_PRIORITY = 4
# Mermaid parses labels as HTML, Markdown and TeX, and matches some keywords even inside quotes.
_SPECIAL_CHARACTER = re.compile(r"[^A-Za-z0-9/-]|^-")


def render_graph_blocks(view: MemberView, destructive_roots: Collection[str]) -> Iterator[MarkdownBlock]:
    wave_numbers = index_waves(view.waves)
    upstreams = {
        name: frozenset(
            upstream
            for upstream in view.affected_roots[name].root.upstreams
            if wave_numbers.get(upstream, number) < number
        )
        for name, number in wave_numbers.items()
    }
    nodes = _group_roots(wave_numbers, upstreams, destructive_roots)
    node_indexes = {name: index for index, roots in enumerate(nodes) for name in roots}
    edges = {(node_indexes[upstream], index) for index, roots in enumerate(nodes) for upstream in upstreams[roots[0]]}
    is_chain = len({wave_numbers[roots[0]] for roots in nodes}) == len(nodes)
    if is_chain or len(nodes) > MAX_NODES or len(edges) > MAX_EDGES:
        return
    lines = ["flowchart LR"]
    for index, roots in enumerate(nodes):
        icon = "⚠️ " if roots[0] in destructive_roots else ""
        lines.append(f'  n{index}["{icon}{join_words(map(_escape_label, roots), 2)}"]')
    lines += [f"  n{start} --> n{end}" for start, end in sorted(edges)]
    if len(source := "\n".join(lines)) <= MAX_SOURCE_LENGTH:
        yield create_block([format_code_block(source, "mermaid"), ""], GRAPH_PRIORITY)


def _group_roots(
    wave_numbers: Mapping[str, int], upstreams: Mapping[str, frozenset[str]], destructive_roots: Collection[str]
) -> list[list[str]]:
    """Group roots with the same neighbours into one node, and omit roots without neighbours."""
    downstreams: dict[str, set[str]] = defaultdict(set)
    for name in upstreams:
        for upstream in upstreams[name]:
            downstreams[upstream].add(name)
    nodes: dict[Hashable, list[str]] = defaultdict(list)
    for name, number in wave_numbers.items():
        if upstreams[name] or downstreams[name]:
            nodes[number, upstreams[name], frozenset(downstreams[name]), name in destructive_roots].append(name)
    return list(nodes.values())


def _escape_label(name: str) -> str:
    label = truncate_name(escape_invisible_characters(name), 40)
    return _SPECIAL_CHARACTER.sub(lambda match: f"#{ord(match[0])};", label)
