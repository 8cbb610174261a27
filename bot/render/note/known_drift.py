"""Lists the planned changes that are caused by known drift, and not by the pull request."""

from collections import defaultdict
from collections.abc import Iterator

from bot.core.change_set import OPAQUE_TYPE, UNKNOWN, ChangeSet, ResourceChange
from bot.core.plans.pull_request_plan import collect_change_sets
from bot.core.status.member_view import MemberView
from bot.render.plan.actions import ACTION_VERBS
from bot.render.plan.grouping import mask_instance_keys
from bot.render.plan.values import format_attribute_path, sanitize_text
from bot.render.text.blocks import MarkdownBlock, create_list_block
from bot.render.text.formatting import format_name, format_names

DRIFT_PRIORITY = 50


def render_known_drift_blocks(view: MemberView) -> Iterator[MarkdownBlock]:
    change_sets = collect_change_sets(view.plans)
    roots_by_change: dict[tuple[str, str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for root in sorted(change_sets.keys() & view.drift.keys()):
        for change, attributes in _find_drift_changes(change_sets[root], view.drift[root]):
            address = mask_instance_keys(change.address) if view.is_redacted else change.address
            roots_by_change[change.action, address, attributes][root] = None
    items = [
        t"{ACTION_VERBS[action].capitalize()} {format_name(sanitize_text(address))} in {format_names(roots, 3)}"
        + (t", as far as {format_names(attributes)} goes" if attributes else t"")
        for (action, address, attributes), roots in roots_by_change.items()
    ]
    if items:
        heading = t"**Known drift.** These are not this pull request's doing, though its apply will make them too:"
        yield create_list_block(heading, items, DRIFT_PRIORITY)


def _find_drift_changes(planned: ChangeSet, drift: ChangeSet) -> Iterator[tuple[ResourceChange, tuple[str, ...]]]:
    """Yield (change, attributes) for each `planned` change in `drift`. No attributes means the entire change."""
    drift_changes = {(change.address, change.deposed): change for change in drift.changes}
    for change in planned.changes:
        drift_change = drift_changes.get((change.address, change.deposed))
        if drift_change == change:
            yield change, ()
        elif drift_change and drift_change.action == change.action == "update" and change.type != OPAQUE_TYPE:
            drift_leaves = set(drift_change.leaves)
            edited_paths = {leaf.path[:1] for leaf in change.leaves if leaf not in drift_leaves}
            shared_paths = (leaf.path[:1] for leaf in change.leaves if leaf in drift_leaves and leaf.after != UNKNOWN)
            attributes = dict.fromkeys(format_attribute_path(path) for path in shared_paths if path not in edited_paths)
            if attributes:
                yield change, tuple(attributes)
