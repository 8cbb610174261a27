"""Version 1 of the gate's logic, used only to replay ledger lines.

The facts that version 2 added have no effect at their defaults. The three rules that it changed are restored here.
"""

from dataclasses import replace

from bot.core.approvals import gate
from bot.core.approvals.gate_actions import GateAction
from bot.core.approvals.gate_facts import GateFacts


def decide_gate(facts: GateFacts) -> gate.GateDecision:
    actions = tuple(_convert_action(action, facts) for action in facts.actions)
    decision = gate.decide_gate(replace(facts, actions=actions))
    if facts.is_merged:
        return decision
    # Before the merge, a lift was evaluated but had no effect.
    effective_actions = tuple(action for action in actions if action.kind != "lift")
    decision_without_lifts = gate.decide_gate(replace(facts, actions=effective_actions))
    return replace(decision_without_lifts, evaluated_actions=decision.evaluated_actions)


def _convert_action(action: GateAction, facts: GateFacts) -> GateAction:
    if action.kind == "override":
        # An override lifted every denial of its roots.
        return replace(action, denial_ids=tuple(denial_id for root in facts.roots for denial_id in root.denial_ids))
    if action.kind == "reject" and action.end_reason:
        # Any end of a review withdrew it.
        return replace(action, end_reason="dismissed", dismissed_by=action.actor)
    return action
