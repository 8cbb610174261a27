"""The product's pure approval functions, composed as the flows compose them, for one pull request."""

from dataclasses import replace
from functools import cache

from bot.core.approvals.gate_actions import GateAction, PublishedPlan, bind_command, bind_review
from bot.core.approvals.gate_facts import GateFacts, GateRoot
from bot.core.approvals.quorum import RoleMembership
from bot.core.approvals.writers import NO_COMMIT, Authorship, CommitAuthors, HeadUpdate, find_writers
from bot.core.change_set import ChangeSet
from bot.core.config.ruleset import parse_ruleset
from bot.core.config.ruleset_diff import find_altered_rules
from bot.core.plans.digest import compute_digest, shorten_digest
from bot.core.plans.findings import Finding
from bot.core.roots.patch import compute_patch_id, list_differing_paths, summarize_changed_files
from bot.core.roots.waves import find_strictest_gate
from forges.model import CommitIdentity
from tests.bot.core.approvals.reference_model import DENIED_VALUE, RULES_ROOT, RULESETS
from tests.support.builders.gate_builder import build_input_change, build_timestamp


@cache
def get_ruleset(name):
    return parse_ruleset({"wavegate.yml": RULESETS[name].encode()})


@cache
def get_altered_rules(active, proposed):
    return find_altered_rules(get_ruleset(active), get_ruleset(proposed), {"dev": ("dev",), "prod": ("prod",)})


def build_change_set(before, after):
    return ChangeSet() if before == after else build_input_change(after, before)


def build_root(name, before, after, rules, policies):
    if name == RULES_ROOT:
        return GateRoot(
            name, ("wavegate.yml",), build_input_change(after, before), extra_rules=get_altered_rules(rules, after)
        )
    findings = tuple(Finding(policy, "deny") for policy in sorted(policies)) if after == DENIED_VALUE else ()
    return GateRoot(
        name,
        (name,),
        build_change_set(before, after),
        find_strictest_gate([(name,)], get_ruleset(rules).config.waves),
        findings,
        has_code_change=True,
    )


class PullRequestUnderTest:
    def __init__(self, opener):
        self.opener, self.authorship = opener, Authorship()
        self.head, self.files, self.patches = NO_COMMIT, {}, {}
        self.history, self.change_sets_by_plan, self.actions, self.unread_reviews = [], {}, [], []
        self.unknown_pusher_heads = ()

    def push_commit(self, files, pusher, author, committer, co_author):
        head, code_files = f"{len(self.patches) + 1:x}".rjust(40, "e")[::-1], files.keys() - {"README.md"}
        changed = summarize_changed_files(list_differing_paths(self.files, files), code_files)
        author, committer, co_author = (CommitIdentity(user.login, user) for user in (author, committer, co_author))
        commit = CommitAuthors(head, author, committer, (co_author,), changed)
        update = HeadUpdate(pusher, self.head, head, changed, () if changed.has_code else (head,))
        self.authorship = self.authorship.merge_with(Authorship((commit,), (update,), head))
        if pusher is None and changed.has_code:
            self.unknown_pusher_heads += (head,)
        self.head, self.files, self.patches[head] = head, files, compute_patch_id({}, files, code_files)

    def publish_plan(self, plans, wave, base, now):
        """Publish `plans`, and return the short digest that the note would show."""
        change_sets = {root: build_change_set(*values) for root, values in plans.items()}
        patch = self.patches[self.head]
        published_plan = PublishedPlan(
            len(self.history) + 1,
            "",
            compute_digest(patch, change_sets),
            patch,
            "main",
            str(base),
            wave,
            wave and 1,
            build_timestamp(now),
        )
        self.history.append(published_plan)
        self.change_sets_by_plan[published_plan.id] = change_sets
        return shorten_digest(published_plan.digest)

    def record_action(self, action):
        self.actions.append(replace(action, id=len(self.actions) + 1))

    def dismiss_reviews(self, user_id, end_reason="dismissed", **dismissal):
        end_flags = [
            action.via == "review" and action.actor.id == user_id and not action.end_reason for action in self.actions
        ]
        self.actions = [
            replace(action, end_reason=end_reason, **dismissal) if is_ended else action
            for action, is_ended in zip(self.actions, end_flags, strict=True)
        ]

    def read_reviews(self):
        history = [published_plan for published_plan in self.history if published_plan.wave is None]
        for review, is_eligible in self.unread_reviews:
            self.dismiss_reviews(review.user.id, "replaced")
            kind = "approve" if review.state == "approved" else "reject"
            published_plan = bind_review(review, history, self.patches, self.head, None) if kind == "approve" else None
            self.record_action(
                GateAction(
                    kind,
                    "review",
                    review.user,
                    review.submitted_at,
                    published_plan_id=published_plan and published_plan.id,
                    was_actor_eligible=is_eligible,
                )
            )
        self.unread_reviews = []

    def submit_command(self, kind, user, now, quoted_digest, wave, **fields):
        """Bind and record a command. Return False if it was refused."""
        published_plan = bind_command(
            build_timestamp(now), quoted_digest, [plan for plan in self.history if plan.wave == wave]
        )
        if not isinstance(published_plan, str):
            self.record_action(
                GateAction(kind, "command", user, build_timestamp(now), published_plan_id=published_plan.id, **fields)
            )
        return not isinstance(published_plan, str)

    def consume_actions(self, valid_actions, root):
        self.actions = [
            replace(action, consumed=(*action.consumed, root)) if action in valid_actions else action
            for action in self.actions
        ]

    def build_facts(self, plans, rules, wave, now, team, policies, permissions, **overrides):
        config, bound_plan_ids = get_ruleset(rules).config, {action.published_plan_id for action in self.actions}
        writers = find_writers(self.opener, self.authorship, ())
        return GateFacts(
            now=build_timestamp(now),
            forge="gitea",
            repository="acme/infra",
            reference="pull/7",
            patch=self.patches[self.head],
            target_branch="main",
            roots=tuple(build_root(name, *values, rules, policies) for name, values in plans.items()),
            lifetime_seconds=config.approval_lifetime,
            wave=wave,
            rollout=wave and 1,
            is_merged=wave is not None,
            rules=config.approvals,
            membership=RoleMembership(config.roles, {"team:acme/ops": team}),
            actions=tuple(self.actions),
            published_plans={
                published_plan.id: published_plan
                for published_plan in self.history
                if published_plan.id in bound_plan_ids
            },
            published_change_sets={
                plan_id: change_sets
                for plan_id, change_sets in self.change_sets_by_plan.items()
                if plan_id in bound_plan_ids
            },
            permissions=permissions,
            writers=writers,
            unknown_pusher_heads=self.unknown_pusher_heads,
            has_only_bot_writers=all(permissions[writer.user.id].is_bot for writer in writers),
            **overrides,
        )
