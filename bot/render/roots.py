"""Formats the output of `wavegate roots` as text or JSON."""

from collections.abc import Iterator

from bot.core.roots.model import Edge, Layout, Root
from bot.core.util import graph
from bot.core.util.diagnostic import Diagnostic
from bot.render.text.formatting import escape_control_characters, format_count

_MAX_INDENT = 20
_NO_ROOTS = (
    "No roots found. A root is a directory with a backend or cloud block, a Terragrunt unit, "
    "or an entry under roots: in wavegate.yml."
)
_EDGE_KIND_LABELS = {"remote_state": "terraform_remote_state", "inputs": "the input"}


def build_layout_json(layout: Layout) -> list[dict[str, object]]:
    return [
        {
            "name": root.name,
            "dir": root.dir,
            "depends_on": sorted(name for name in root.upstreams if name in layout.roots),
            "tool": root.tool,
            "version": root.version,
            "workspace": root.workspace,
            "state": root.state,
            "edges": [_build_edge_json(edge) for edge in root.edges],
            "unresolved": [_build_diagnostic_json(diagnostic) for diagnostic in root.unresolved],
            "problems": [_build_diagnostic_json(diagnostic) for diagnostic in root.problems],
            "reads": root.reads,
        }
        for root in layout.roots.values()
    ]


def _build_edge_json(edge: Edge) -> dict[str, object]:
    return {
        "upstream": edge.upstream,
        "kind": edge.kind,
        "label": edge.label,
        "file": edge.file,
        "line": edge.line,
        "outputs": edge.outputs,
        "previewable": edge.previewable,
    }


def _build_diagnostic_json(diagnostic: Diagnostic) -> dict[str, object]:
    return {"message": diagnostic.message, "file": diagnostic.file, "line": diagnostic.line}


def format_layout_text(layout: Layout) -> str:
    """Format `layout` as a tree with diagnostic root under its deepest upstream, followed by diagnostics and totals."""
    roots = layout.roots.values()
    sections = [
        [*_format_tree_lines(layout)] or [_NO_ROOTS],
        _format_diagnostics(
            "Not resolved", [(root.name, diagnostic) for root in roots for diagnostic in root.unresolved]
        ),
        _format_diagnostics("Problems", [(root.name, diagnostic) for root in roots for diagnostic in root.problems]),
        _format_diagnostics(
            "Unreadable, and not known to be roots",
            [(directory, diagnostic) for directory, problems in layout.unreadable.items() for diagnostic in problems],
        ),
        [_format_totals(layout)] if roots or layout.excluded else [],
    ]
    return "\n\n".join("\n".join(map(escape_control_characters, lines)) for lines in sections if lines)


def _format_tree_lines(layout: Layout) -> Iterator[str]:
    upstreams = {name: sorted(root.upstreams & layout.roots.keys()) for name, root in layout.roots.items()}
    depths: dict[str, int] = {}
    children_by_parent: dict[str | None, list[str]] = {}
    for component in graph.find_components(upstreams):
        for name in component:
            parent = max(
                (upstream for upstream in upstreams[name] if upstream not in component),
                key=depths.__getitem__,
                default=None,
            )
            depths[name] = 0 if parent is None else depths[parent] + 1
            children_by_parent.setdefault(parent, []).append(name)
    pending = [(name, "", "") for name in sorted(children_by_parent.get(None, ()), reverse=True)]
    while pending:
        name, prefix, indent = pending.pop()
        root, children = layout.roots[name], sorted(children_by_parent.get(name, ()), reverse=True)
        yield prefix + _format_root_title(root)
        yield from (f"{indent}{'│' if children else ' '}   {_describe_edge(edge, layout)}" for edge in root.edges)
        indent = indent[: 4 * _MAX_INDENT]
        pending += [
            (child, indent + ("├── " if index else "└── "), indent + ("│   " if index else "    "))
            for index, child in enumerate(children)
        ]


def _format_root_title(root: Root) -> str:
    attributes = [
        f"in {root.dir}" if root.dir != root.name else "",
        f"workspace {root.workspace}" if root.workspace else "",
        " ".join(filter(None, (root.tool, root.engine, root.version))),
        "cannot be planned" if root.problems else "",
    ]
    return f"{root.name} ({', '.join(filter(None, attributes))})" if any(attributes) else root.name


def _describe_edge(edge: Edge, layout: Layout) -> str:
    block = f"{_EDGE_KIND_LABELS.get(edge.kind, edge.kind)} {edge.label}".strip()
    reads = f" reads {', '.join(edge.outputs)}" if edge.outputs else ""
    location = ":".join(str(part) for part in (edge.file or "wavegate.yml", edge.line) if part)
    return f"{'after' if edge.upstream in layout.roots else 'given'} {edge.upstream}: {block}{reads} ({location})"


def _format_diagnostics(title: str, rows: list[tuple[str, Diagnostic]]) -> list[str]:
    lines = [f"  {diagnostic}" if diagnostic.file == name else f"  {name}: {diagnostic}" for name, diagnostic in rows]
    return [f"{title}:", *lines] if lines else []


def _format_totals(layout: Layout) -> str:
    roots = layout.roots.values()
    edge_count = sum(len(root.upstreams & layout.roots.keys()) for root in roots)
    counts = {
        "not resolved": sum(len(root.unresolved) for root in roots),
        "with problems": sum(bool(root.problems) for root in roots),
        "excluded": len(layout.excluded),
    }
    totals = [format_count(len(roots), "root"), format_count(edge_count, "edge")]
    return ", ".join([*totals, *(f"{count} {label}" for label, count in counts.items() if count)]) + "."
