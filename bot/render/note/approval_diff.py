"""Shows how a plan differs from the plan that was last approved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from string.templatelib import Template

from bot.core.change_set import ChangeSet
from bot.core.plans.coverage import find_differences
from bot.core.status.gate_view import GateView
from bot.render.plan.actions import ACTION_VERBS
from bot.render.plan.changes import DIFFERENCES_PRIORITY, render_difference_blocks
from bot.render.plan.grouping import mask_instance_keys
from bot.render.plan.values import sanitize_text
from bot.render.text.blocks import MarkdownBlock, create_block, create_list_block
from bot.render.text.formatting import format_name, format_names, format_plan_name


def render_approval_diff_blocks(gate: GateView) -> Iterator[MarkdownBlock]:
    if (approval := gate.previous_approval) is None:
        return
    current = {root.name: root.changes for root in gate.facts.roots}
    differences = {
        name: find_differences(approval.change_sets.get(name, ChangeSet()), current[name]) for name in current
    }
    approved_plan = approval.published_plan
    has_code_changed = approved_plan.patch != gate.published_plan.patch
    if any(differences.values()):
        summary = t"the code and the plan have changed." if has_code_changed else t"the plan has changed."
    elif has_code_changed:
        summary = t"the code has changed, though the plan does nothing new. Read the new commits."
    else:
        summary = t"the plan does nothing new."
    heading = (
        t"**Since the approval** of {format_plan_name(approved_plan)} by {format_names(approval.logins)}, {summary}"
    )
    yield create_block([heading], DIFFERENCES_PRIORITY + 1)
    yield from render_difference_blocks(differences, not gate.is_redacted)
    # A wave's gate covers only the roots of that wave.
    is_wave = gate.published_plan.wave is not None
    approved = {name: change_set for name, change_set in approval.change_sets.items() if not is_wave or name in current}
    if items := _list_dropped_changes(approved, current, gate.is_redacted):
        yield create_list_block(t"No longer planned:", items, DIFFERENCES_PRIORITY)


def _list_dropped_changes(
    approved: Mapping[str, ChangeSet], current: Mapping[str, ChangeSet], is_redacted: bool
) -> list[Template]:
    roots_by_change: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for root, change_set in approved.items():
        current_addresses = {change.address for change in current.get(root, ChangeSet()).changes}
        for change in change_set.changes:
            if change.address not in current_addresses:
                address = mask_instance_keys(change.address) if is_redacted else change.address
                roots_by_change[change.action, address][root] = None
    return [
        t"{ACTION_VERBS[action]} {format_name(sanitize_text(address))} in {format_names(roots, 3)}"
        for (action, address), roots in roots_by_change.items()
    ]
