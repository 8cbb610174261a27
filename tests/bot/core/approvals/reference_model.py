"""A reference model of the approval guarantees, which shares no code with the product."""

from dataclasses import dataclass, field

LIFETIME_SECONDS = 14 * 24 * 3600
RULES_ROOT = "(rules)"
DENIED_VALUE = 3
"""The value that policy denies."""
INITIAL_VALUE = "first"
"""The live value of every root, so code that sets it has an empty plan."""

PRODUCTION_RULES = (
    "roles: {ops: ['team:acme/ops']}\napprovals: [{count: 1}, {targets: [prod], count: 2, roles: [ops]}]\n"
)
RULESETS = {
    "default": "approvals: [{extra_for_bots: true}]",
    "loose": "waves: [{name: all, targets: ['**'], gate: never}]",
    "strict": PRODUCTION_RULES + "waves: [{name: dev, targets: [dev], gate: never}]",
    "manual": PRODUCTION_RULES + "waves: [{name: prod, targets: [prod], gate: manual}]",
}
# For each root: (required approvals, how many of them from the team). Every ruleset treats prod differently.
REQUIRED_APPROVALS = {
    "default": {RULES_ROOT: (1, 0), "dev": (1, 0), "prod": (1, 0)},
    "loose": {RULES_ROOT: (1, 0), "dev": (0, 0), "prod": (0, 0)},
    "strict": {RULES_ROOT: (2, 2), "dev": (0, 0), "prod": (2, 2)},
    "manual": {RULES_ROOT: (2, 2), "dev": (1, 0), "prod": (2, 2)},
}


@dataclass(frozen=True)
class ModelPlan:
    """A plan as a note published it."""

    code: dict
    plans: dict
    is_wave_plan: bool
    unapproved_count: int
    """The number of unapproved changes that had been merged by then."""
    timestamp: int


@dataclass
class ModelAction:
    kind: str
    user_id: int
    timestamp: int
    visible_plan: ModelPlan | None
    roots: tuple = ()
    is_review: bool = False
    is_dismissed: bool = False
    consumed: set = field(default_factory=set)
    was_eligible: bool = False
    denials: frozenset = frozenset()
    """The (root, policy) pairs that denied when an override was given."""
    is_withdrawn: bool = False
    """The reviewer dismissed or replaced the review."""
    lifter_id: int | None = None
    """The user who dismissed the review with a reason."""


@dataclass
class ReferenceModel:
    rules: str
    team: set
    now: int = 0
    access: dict = field(default_factory=lambda: dict.fromkeys((1, 2, 3, 6), "write") | {4: "admin", 5: "read"})
    bots: frozenset = frozenset({6})
    is_forge_available: bool = True
    unapproved_changes: list = field(default_factory=list)
    """(user id, root, is direct push) of each unapproved change, or None once an approved apply has included it."""
    is_merged: bool = False
    writers: set = field(default_factory=set)
    code: dict = field(default_factory=dict)
    actions: list = field(default_factory=list)
    has_unknown_pusher: bool = False
    policies: frozenset = frozenset({"keep"})
    """The policies that deny `DENIED_VALUE`."""

    def is_eligible(self, user_id):
        return user_id not in self.bots and self.access[user_id] != "read"

    def list_later_actions(self, action):
        action_index = next(index for index, other in enumerate(self.actions) if other is action)
        return self.actions[action_index + 1 :]

    def list_unapproved_changes(self, roots):
        """Return (index, user id) of each unapproved change to `roots`."""
        return [
            (index, change[0]) for index, change in enumerate(self.unapproved_changes) if change and change[1] in roots
        ]

    def is_writer(self, user_id, roots):
        return user_id in self.writers or any(user_id == writer for _, writer in self.list_unapproved_changes(roots))

    def list_denials(self, plans):
        return frozenset(
            (root, policy) for root, (_, after) in plans.items() if after == DENIED_VALUE for policy in self.policies
        )

    def get_required_approvals(self, root):
        """Return the entry of `REQUIRED_APPROVALS`, with one more approval if a writer may be unidentified."""
        extra_count = self.has_unknown_pusher or (self.writers <= self.bots and self.rules == "default")
        total_count, team_count = REQUIRED_APPROVALS[self.rules][root]
        if any(self.unapproved_changes[index][2] for index, _ in self.list_unapproved_changes([root])):
            total_count = max(total_count, 1)
        return tuple(count and count + extra_count for count in (total_count, team_count))

    def is_valid(self, action, plans):
        nonempty_roots = {root for root, (before, after) in plans.items() if before != after}
        if not self.is_eligible(action.user_id) or self.is_writer(action.user_id, plans):
            return False
        if (
            action.is_dismissed
            or action.visible_plan is None
            or self.now - action.timestamp > LIFETIME_SECONDS
            or (self.is_merged and action.consumed & nonempty_roots)
        ):
            return False
        if any(
            other.user_id == action.user_id and other.kind in ("revoke", "reject")
            for other in self.list_later_actions(action)
        ):
            return False
        has_same_code = action.visible_plan.code == self.code and all(
            index < action.visible_plan.unapproved_count for index, _ in self.list_unapproved_changes(plans)
        )
        visible_plans = action.visible_plan.plans
        return has_same_code and all(
            visible_plans.get(root) == plan if root in nonempty_roots else root in visible_plans
            for root, plan in plans.items()
        )

    def list_grants(self, kind, root, plans):
        return [
            action
            for action in self.actions
            if action.kind == kind and root in action.roots and self.access[action.user_id] == "admin"
            if self.is_valid(action, {name: plan for name, plan in plans.items() if name in action.roots})
        ]

    def is_denied(self, root, plans):
        denials = self.list_denials({root: plans[root]})
        return bool(denials) and not any(
            denials <= grant.denials for grant in self.list_grants("override", root, plans)
        )

    def is_rejected(self, root, plans):
        def ends_rejection(rejection, action):
            if action.user_id == rejection.user_id and action.kind == "approve":
                return (
                    action.visible_plan is None
                    or not action.visible_plan.is_wave_plan
                    or root in action.visible_plan.plans
                )
            is_lift = any(action is lift for lift in self.list_grants("lift", root, plans))
            return is_lift or (action.user_id == rejection.user_id and action.kind == "revoke")

        def can_lift(user_id):
            return (
                self.access.get(user_id) == "admin"
                and self.is_eligible(user_id)
                and not self.is_writer(user_id, [root])
            )

        rejections = [
            action
            for action in self.actions
            if action.kind == "reject" and (action.was_eligible or self.is_eligible(action.user_id))
            if not action.is_withdrawn and not can_lift(action.lifter_id)
        ]
        return any(
            not any(ends_rejection(action, later) for later in self.list_later_actions(action)) for action in rejections
        )

    def select_guarded_plans(self, plans):
        return {root: plan for root, plan in plans.items() if self.get_required_approvals(root)[0]}

    def find_approvers(self, plans):
        guarded_plans = self.select_guarded_plans(plans)
        before, after = guarded_plans.get("prod", (None, None))
        needs_wave_approval = self.is_merged and self.rules == "manual" and before != after
        approvals = [
            action for action in self.actions if action.kind == "approve" and self.is_valid(action, guarded_plans)
        ]
        return {action.user_id for action in approvals if action.visible_plan.is_wave_plan or not needs_wave_approval}

    def is_quorum(self, user_ids, plans):
        return all(
            len(user_ids) >= total_count and len(user_ids & self.team) >= team_count
            for total_count, team_count in map(self.get_required_approvals, plans)
        )

    def can_reach_quorum(self, plans):
        guarded_plans = self.select_guarded_plans(plans)
        user_ids = {
            user_id
            for user_id in self.access
            if self.is_eligible(user_id) and not self.is_writer(user_id, guarded_plans)
        }
        return self.is_quorum(user_ids, plans)

    def is_blocked(self, root, plans):
        return not self.is_forge_available or self.is_rejected(root, plans) or self.is_denied(root, plans)

    def list_passed_roots(self, plans):
        """Return the roots that a rule passes without approval."""
        guarded_plans = self.select_guarded_plans(plans)
        return tuple(root for root in plans if root not in guarded_plans and not self.is_blocked(root, plans))

    def can_apply(self, plans):
        """Return whether the gate may open for `plans`, which maps each root to its (before, after) values."""
        is_blocked = any(self.is_blocked(root, plans) for root in plans)
        return not is_blocked and self.is_quorum(self.find_approvers(plans), plans)
