"""The repository of the simulation, and the kinds of change that its users make."""

import json
import random

from bench.simulation.model import ROOTS, RULES, USERS
from bench.simulation.team import PropertyViolationError, Team

SYNC_PROBABILITY = 0.3
"""The probability that the team finishes all open work after a step."""


def render_rules(tools_gate, lifetime_days):
    stages = [{"name": root, "targets": [root]} for root in ROOTS]
    stages[ROOTS.index("tools")]["gate"] = tools_gate
    return json.dumps({"waves": stages, "approval_lifetime": f"{lifetime_days}d"})


class Scenario:
    def __init__(self, harness, seed):
        self.harness, self.rng = harness, random.Random(seed)
        self.team = Team(harness, self.rng)
        self.resources = {root: set() for root in ROOTS}
        """The resources that main declares."""
        self.failing_resource = None
        self.rule_change_count = 0

    async def run_simulation(self, change_count):
        """Merge at least `change_count` changes, and return the counts of what happened."""
        files = {"wavegate.yml": render_rules("on-destructive", 14)}
        for root in ROOTS:
            files |= {f"{root}/main.tf": self.harness.state_backend.render_backend(root), f"{root}/lib/step.sh": ""}
        await self.harness.start_with_files(files)
        steps = [
            *[self.merge_reviewed_change, self.merge_unreviewed_change] * 2,
            self.merge_script_change,
            self.merge_failure_and_hotfix,
            self.merge_revert,
            self.merge_after_branch_update,
            self.merge_rule_change,
        ]
        while self.team.counts["merged changes"] < change_count:
            for step in self.rng.sample(steps, len(steps)):
                if self.team.counts["merged changes"] < change_count:
                    self.team.counts[step.__name__] += 1
                    await step()
                    if self.rng.random() < SYNC_PROBABILITY:
                        await self.finish_open_work()
        await self.finish_open_work()
        return self.team.counts

    def render_resource(self, root, name, exit_code=0):
        command = f"echo {root} {name} >> {self.team.apply_log}; sh ${{path.module}}/lib/step.sh; exit {exit_code}"
        provisioner = f'provisioner "local-exec" {{ command = "{command}" }}'
        return f'resource "terraform_data" "{name}" {{\n  {provisioner}\n}}\n'

    async def open_resource_change(self, roots=None, failing_root=None):
        name, roots = self.team.create_change_name(), roots or self.rng.sample(ROOTS, self.rng.randint(1, 2))
        files = {f"{root}/{name}.tf": self.render_resource(root, name, int(root == failing_root)) for root in roots}
        for root in roots:
            self.resources[root].add(name)
        return await self.team.open_change(name, roots, files)

    async def review_and_merge(self, change):
        if not await self.team.review_change(change):
            # Both other users wrote unapproved changes that this one includes, so those are approved first.
            await self.team.follow_bot_comments()
            if not await self.team.review_change(change):
                await self.team.raise_violation(
                    change, "nobody can approve it, even after the earlier changes were approved"
                )
        await self.team.merge_change(change)

    async def merge_reviewed_change(self):
        await self.review_and_merge(await self.open_resource_change())

    async def merge_unreviewed_change(self):
        await self.team.merge_change(await self.open_resource_change())

    async def merge_script_change(self):
        """Change a script that later provisioners run. The plan is empty."""
        name, root = self.team.create_change_name(), self.rng.choice(ROOTS)
        files = {f"{root}/lib/step.sh": f"echo {root} {name} >> {self.team.apply_log}\n"}
        change = await self.team.open_change(name, [root], files)
        await self.rng.choice((self.review_and_merge, self.team.merge_change))(change)

    async def merge_failure_and_hotfix(self):
        """Merge a change that fails in `dev` and so blocks `prod`, then a hotfix to `prod`, which must apply."""
        await self.finish_open_work()
        failing_change = await self.open_resource_change(ROOTS, failing_root="dev")
        await self.review_and_merge(failing_change)
        self.failing_resource = failing_change.name
        hotfix = await self.open_resource_change(["prod"])
        await self.review_and_merge(hotfix)
        if hotfix in self.team.unfinished_changes:
            await self.team.raise_violation(hotfix, "the hotfix is held up by another root's failure")

    async def merge_revert(self):
        root = self.rng.choice(ROOTS)
        if candidates := sorted(self.resources[root] - {self.failing_resource}):
            await self.delete_resource(root, self.rng.choice(candidates))

    async def delete_resource(self, root, resource_name):
        self.resources[root].remove(resource_name)
        files = {f"{root}/{resource_name}.tf": None}
        await self.review_and_merge(await self.team.open_change(self.team.create_change_name(), [root], files))

    async def merge_after_branch_update(self):
        """Approve a change, apply another one to the same root, then update the first. Its approval must stand."""
        await self.finish_open_work()
        roots = [self.rng.choice(ROOTS)]
        change = await self.open_resource_change(roots)
        await self.team.review_change(change)
        await self.review_and_merge(await self.open_resource_change(roots))
        pull_request, user = change.pull_request, self.rng.choice(USERS)
        if self.rng.random() < 0.5:
            await pull_request.rebase_branch(user)
        else:
            pull_request.head = await self.harness.forge_driver.update_branch(user, pull_request.number)
        await pull_request.wait_for_plan()
        if not await self.team.is_approved(change):
            await self.team.raise_violation(change, f"it lost its approval when {user} updated its branch")
        await self.team.merge_change(change)

    async def merge_rule_change(self):
        await self.finish_open_work()
        self.rule_change_count += 1
        tools_gate = "always" if self.team.model.get_tools_gate() == "on-destructive" else "on-destructive"
        files = {"wavegate.yml": render_rules(tools_gate, 14 + self.rule_change_count)}
        change = await self.team.open_change(self.team.create_change_name(), [RULES], files, tools_gate)
        await self.rng.choice((self.review_and_merge, self.team.merge_change))(change)

    async def finish_open_work(self):
        """Follow the bot's comments and revert any failing resource. Every merge must then have applied."""
        await self.team.follow_bot_comments()
        if self.failing_resource:
            await self.delete_resource("dev", self.failing_resource)
            self.failing_resource = None
            await self.team.follow_bot_comments()
        for change in self.team.unfinished_changes:
            await self.team.raise_violation(
                change, f"it cannot be finished: {await self.team.get_apply_status(change)}"
            )
        for root, expected_names in self.resources.items():
            state = json.loads(self.harness.state_backend.documents.get(root, "{}"))
            if (names := {resource["name"] for resource in state.get("resources", [])}) != expected_names:
                raise PropertyViolationError(f"The state of {root} and main differ in {sorted(names ^ expected_names)}")
