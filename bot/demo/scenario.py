"""The demo's steps, from plan to ledger. Each verifies the forge and the Terraform state, and returns a summary."""

import re
import time
from collections.abc import Callable

from bot.demo.environment import (
    AUTHOR,
    MAINTAINER,
    NEW_CIDR,
    REPO,
    REVIEWER,
    BotProcess,
    DemoInfrastructure,
    encode_base64,
)
from bot.demo.gitea import BOT, GiteaServer, get_delay_to_next_second
from bot.demo.servers import DemoError, wait_until
from bot.render.text.links import get_thread_path

NOTE_MARKER = "<!-- wavegate -->"
WAVE_APPROVAL_PATTERN = re.compile(r"/wavegate approve wave 2 [0-9a-f]{12}")


def check_condition(condition: object, error_message: str) -> None:
    if not condition:
        raise DemoError(error_message)


class DemoScenario:
    def __init__(self, gitea: GiteaServer, infrastructure: DemoInfrastructure, bot: BotProcess) -> None:
        self._gitea, self._infrastructure, self._bot = gitea, infrastructure, bot
        self._initial_resources = {root: infrastructure.read_resource(root) for root in ("network", "app")}
        self._pull_number = 0
        self._head_commit = self._merge_commit = self._wave_approval_command = self.pull_request_url = ""

    @property
    def page_url(self) -> str:
        return self._bot.url + get_thread_path(f"gitea:{REPO}", f"pull/{self._pull_number}")

    def list_steps(self) -> list[tuple[str, Callable[[], str]]]:
        return [
            (f"{AUTHOR} opens a pull request, and a note shows the plan", self.open_pull_request),
            (f"{AUTHOR} comments `/wavegate approve` and is refused", self.approve_as_author),
            (f"{REVIEWER} reviews, and that counts", self.approve_as_reviewer),
            ("The merge applies wave 1, the network", self.merge_pull_request),
            ("Wave 2, the app, waits: nobody could have seen its plan", self.verify_second_wave_waits),
            (f"{MAINTAINER} comments the printed command, and wave 2 applies", self.approve_second_wave),
            ("The ledger verifies", self.verify_ledger),
        ]

    def open_pull_request(self) -> str:
        file, title = "network/main.tf", "Move the network to a new range"
        path = f"/repos/{REPO}/contents/{file}"
        blob_sha = self._gitea.call_api(AUTHOR, "GET", path)["sha"]
        content = encode_base64(self._infrastructure.render_files(NEW_CIDR)[file])
        self._gitea.call_api(
            AUTHOR, "PUT", path, sha=blob_sha, content=content, message=title, branch="main", new_branch="new-range"
        )
        pull = self._gitea.call_api(AUTHOR, "POST", f"/repos/{REPO}/pulls", head="new-range", base="main", title=title)
        self._pull_number, self.pull_request_url = pull["number"], pull["html_url"]
        self._head_commit = pull["head"]["sha"]

        status = self._wait_for_status(self._head_commit, "wavegate/plan", "success")
        notes = [body for body in self._list_bot_comments() if body.startswith(NOTE_MARKER)]
        check_condition(len(notes) == 1, f"Expected 1 note, found {len(notes)}.")
        check_condition(
            "terraform_data.network" in notes[0] and NEW_CIDR in notes[0], f"The note lacks the plan:\n{notes[0]}"
        )
        self._check_state_unchanged("network", "app")
        return status

    def approve_as_author(self) -> str:
        reply = self._post_command(AUTHOR, "/wavegate approve")
        # `status` refreshes the statuses before it replies, so the status read next reflects the author's comment.
        self._post_command(MAINTAINER, "/wavegate status")
        state, description = self._gitea.get_commit_status(REPO, self._head_commit, "wavegate/approval")
        check_condition(
            state == "pending", f"After the author's own approval, wavegate/approval is {state}: {description}"
        )
        self._check_state_unchanged("network", "app")
        return re.sub(r"<!--.*?-->", "", reply, flags=re.DOTALL).strip().partition("\n")[0]

    def approve_as_reviewer(self) -> str:
        time.sleep(get_delay_to_next_second())
        path = f"/repos/{REPO}/pulls/{self._pull_number}/reviews"
        self._gitea.call_api(
            REVIEWER, "POST", path, event="APPROVED", body="The plan looks right.", commit_id=self._head_commit
        )
        status = self._wait_for_status(self._head_commit, "wavegate/approval", "success")
        self._check_state_unchanged("network", "app")
        return status

    def merge_pull_request(self) -> str:
        self._merge_commit = self._gitea.merge_pull_request(REVIEWER, REPO, self._pull_number, "squash")
        self._wait_for_status(self._merge_commit, "wavegate/apply", "pending", "Waiting")
        old_network, new_network = self._initial_resources["network"], self._infrastructure.read_resource("network")
        check_condition(
            new_network.input == NEW_CIDR and new_network.id != old_network.id, "The network was not replaced."
        )
        return (
            f"state: the network went from {old_network.input} to {new_network.input}, "
            f"and its id is now {new_network.id}"
        )

    def verify_second_wave_waits(self) -> str:
        commands = WAVE_APPROVAL_PATTERN.findall("\n".join(self._list_bot_comments()))
        check_condition(commands, "No comment contains the command that approves wave 2.")
        self._wave_approval_command = commands[-1]
        self._check_state_unchanged("app")
        return f"state: the app is still on the old network; the bot asks for `{self._wave_approval_command}`"

    def approve_second_wave(self) -> str:
        self._post_command(MAINTAINER, self._wave_approval_command)
        self._wait_for_status(self._merge_commit, "wavegate/apply", "success")
        network, app = self._infrastructure.read_resource("network"), self._infrastructure.read_resource("app")
        check_condition(
            app.input == network.id != self._initial_resources["network"].id, "The app is not on the new network."
        )
        return f"state: the app is on network {app.input}"

    def verify_ledger(self) -> str:
        self._bot.run_cli_command("ledger", "verify")
        export = self._bot.run_cli_command("ledger", "export")
        for login in (REVIEWER, MAINTAINER):
            check_condition(f'"{login}"' in export, f"The ledger does not record {login}'s approval.")
        return f"`wavegate ledger verify` accepts its {len(export.splitlines())} signed lines"

    def _list_bot_comments(self, after_id: int = 0) -> list[str]:
        comments = self._gitea.list_comments(REPO, self._pull_number)
        return [body for comment_id, login, body in comments if login == BOT and comment_id > after_id]

    def _post_command(self, actor: str, text: str) -> str:
        """Post the comment `text` as `actor`, and return the bot's reply."""
        time.sleep(get_delay_to_next_second())
        comment = self._gitea.call_api(actor, "POST", f"/repos/{REPO}/issues/{self._pull_number}/comments", body=text)

        def list_replies() -> list[str]:
            self._bot.check_alive()
            return self._list_bot_comments(after_id=comment["id"])

        return wait_until(f"a reply to `{text}`", list_replies)[0]

    def _wait_for_status(self, sha: str, context: str, expected_state: str, description_prefix: str = "") -> str:
        def poll_status() -> str | None:
            self._bot.check_alive()
            state, description = self._gitea.get_commit_status(REPO, sha, context)
            if state == expected_state and description.startswith(description_prefix):
                return f"{context}: {description}"
            check_condition(state in (None, "pending"), f"{context} is {state}, not {expected_state}: {description}")
            return None

        return wait_until(f"{context} to be {description_prefix.lower() or expected_state}", poll_status)

    def _check_state_unchanged(self, *roots: str) -> None:
        for root in roots:
            check_condition(
                self._infrastructure.read_resource(root) == self._initial_resources[root],
                f"The state of {root} changed too early.",
            )
