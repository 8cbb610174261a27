"""Renders the code that an approval covers although no resource diff shows it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from string.templatelib import Template

from bot.core.change_set import Dependency
from bot.core.status.member_view import MemberView
from bot.render.plan.values import sanitize_text
from bot.render.text.blocks import MarkdownBlock, create_list_block
from bot.render.text.formatting import format_name, format_names
from bot.render.text.markdown import Markdown, render_markdown

DEPENDENCIES_PRIORITY = 65


def describe_code_only_roots(roots: Sequence[str], files: Sequence[str] = ()) -> Markdown:
    """Say why `roots`, whose plans are empty, need a review. `files` are their changed files."""
    location = t" in {format_names(files, 5)}" if files else t""
    return render_markdown(
        t"No resource changes in {format_names(roots, 5)}, but **the code changed**{location}. "
        t"Later applies run that code with the apply credentials, so it needs a review."
    )


def render_dependency_blocks(view: MemberView, show_values: bool) -> Iterator[MarkdownBlock]:
    """List the new and changed providers and modules. Without `show_values`, omit their sources and versions."""
    roots_by_description: dict[Markdown, list[str]] = defaultdict(list)
    for root, dependency in view.changed_dependencies:
        roots_by_description[render_markdown(_describe_dependency(dependency, show_values))].append(root)
    if items := [t"In {format_names(roots, 3)}: {description}" for description, roots in roots_by_description.items()]:
        heading = t"**New and changed providers and modules.** An approval covers exactly these versions."
        yield create_list_block(heading, items, DEPENDENCIES_PRIORITY)


def _describe_dependency(dependency: Dependency, show_values: bool) -> Template:
    name = dependency.address.removeprefix(f"{dependency.kind}.")
    description = t"{dependency.status} {dependency.kind} {format_name(sanitize_text(name))}"
    if not show_values:
        return description
    if dependency.source not in ("", name):
        description += t" ({format_name(sanitize_text(dependency.source))})"
    version = format_name(dependency.version_label)
    if dependency.previous_version:
        return t"{description}, from {format_name(dependency.previous_version)} to {version}"
    return t"{description}, at {version}"
