"""The actions of the simulated users, and the three properties that must hold after each."""

import itertools
import re
from collections import Counter

from bench.simulation.model import USERS, AuthorizationModel, Change
from tests.support.bot_harness import APPROVE_COMMAND
from tests.support.forge_faults import wait_until_idle

EMERGENCY_COMMAND = re.compile(r"wavegate emergency (\S+) (\S+) ([0-9a-f]{12,64})")


class PropertyViolationError(AssertionError):
    pass


class Team:
    def __init__(self, harness, rng):
        self.harness, self.rng = harness, rng
        self.model, self.counts = AuthorizationModel(), Counter()
        self.apply_log = harness.shared_directory / "apply.log"
        self.apply_log.touch()
        self.unfinished_changes = []
        self._change_numbers = itertools.count(1)

    def create_change_name(self):
        return f"change{next(self._change_numbers)}"

    async def open_change(self, name, roots, files, tools_gate=None):
        author = self.rng.choice(USERS)
        pull_request = await self.harness.open_pull_request(files, author)
        change = Change(name, author, frozenset(roots), pull_request, tools_gate)
        if await pull_request.wait_for_plan() != "success":
            await self.raise_violation(change, "its plan failed")
        await self.wait_and_check()
        return change

    async def review_change(self, change):
        """Have the other users approve `change` until its status is green, and return whether it is."""
        for user in self.rng.sample(USERS, len(USERS)):
            if user != change.author:
                self.model.record_approval(change, user, change.roots)
                await change.pull_request.submit_review(user)
                if await self.is_approved(change):
                    change.was_approved_before_merge = True
                    self.counts["reviews"] += 1
                    return True
        return False

    async def is_approved(self, change):
        await self.wait_and_check()
        state, _ = await self.harness.forge_driver.get_status(change.pull_request.head, "wavegate/approval")
        return state == "success"

    async def merge_change(self, change):
        self.model.merged_changes.append(change)
        self.unfinished_changes.append(change)
        await change.pull_request.merge_pull_request(self.rng.choice(("merge", "squash", "rebase")), change.author)
        self.counts["merged changes"] += 1
        await self.harness.wait_for_status(change.pull_request.merge_commit, "apply", "success", "failure", "pending")
        await self.wait_and_check()

    async def get_apply_status(self, change):
        return await self.harness.forge_driver.get_status(change.pull_request.merge_commit, "wavegate/apply")

    async def wait_and_check(self):
        """Wait for the bot, then check that no unapproved code ran and that no approved change asks again."""
        await wait_until_idle(self.harness)
        if lines := self.model.list_unauthorized_runs(self.apply_log.read_text()):
            raise PropertyViolationError(
                f"Unapproved code ran with the apply credentials: {lines}\n{self._format_log()}"
            )
        for change in list(self.unfinished_changes):
            state, description = await self.get_apply_status(change)
            if state == "success":
                self.unfinished_changes.remove(change)
            elif description.startswith("Waiting") and change.was_approved_before_merge:
                await self.raise_violation(change, "it was approved before the merge, and asks for another approval")

    async def follow_bot_comments(self):
        """Post the commands that the bot asks for, until no waiting change is left."""
        for _ in range(10 * len(self.unfinished_changes) + 1):
            statuses = {change: await self.get_apply_status(change) for change in self.unfinished_changes}
            waiting_changes = [change for change, status in statuses.items() if status[1].startswith("Waiting")]
            if not waiting_changes:
                return
            await self._approve_waiting_wave(waiting_changes[0])
        await self.raise_violation(waiting_changes[0], "it still waits after every requested approval")

    async def _approve_waiting_wave(self, change):
        pull_request = change.pull_request
        command = await self._find_requested_command(change)
        if command in change.approved_commands:
            await self.raise_violation(change, f"it asks again for {command}")
        *_, plan_line = (line for line in self.harness.read_ledger("plan") if command[-12:] in line["data"]["summary"])
        wave_roots = frozenset(plan_line["roots"])
        # The writers try too, so that the first property covers their approvals.
        for user in self.rng.sample(USERS, len(USERS)):
            self.model.record_approval(change, user, wave_roots)
            await pull_request.run_command(user, command)
            await self.wait_and_check()
            _, description = await self.get_apply_status(change)
            if not description.startswith("Waiting") or await self._find_requested_command(change) != command:
                change.approved_commands.add(command)
                self.counts["wave approvals"] += 1
                return
        if not (match := EMERGENCY_COMMAND.search(await pull_request.wait_for_note())):
            await self.raise_violation(change, "nobody can approve it, and its note gives no way out")
        self.model.record_approval(change, None, wave_roots)
        exit_code, output = await self.harness.run_cli("emergency", *match.groups(), "Nobody is eligible")
        if exit_code:
            await self.raise_violation(change, f"the note's emergency command failed: {output}")
        self.counts["emergencies"] += 1
        await self.harness.wait_for_status(pull_request.merge_commit, "apply", "success", "failure", "pending")
        await pull_request.run_command(change.author, "/wavegate status")
        await self.wait_and_check()

    async def _find_requested_command(self, change):
        commands = APPROVE_COMMAND.findall(await change.pull_request.wait_for_note())
        if not commands:
            await self.raise_violation(change, "it waits, but its note gives no command")
        return commands[-1]

    async def raise_violation(self, change, reason):
        comments = "\n\n".join(await change.pull_request.list_bot_comments())
        raise PropertyViolationError(
            f"{change.name} (#{change.pull_request.number} by {change.author}): {reason}.\n\n{comments}\n\n"
            + self._format_log()
        )

    def _format_log(self):
        """Return the latest ledger lines, as context for a violation."""
        lines = [line for line in self.harness.read_ledger() if line["chain"] != "keys"][-40:]
        return "\n".join(f"{line['change']} {line['roots']} {line['data']['summary']:.90}" for line in lines)
