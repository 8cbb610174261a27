"""Change sets and coverage on plans that OpenTofu and Terraform made."""

import base64
import json
import os
import shutil
import subprocess

import pytest

from bot.core.change_set import SENSITIVE, UNKNOWN, VOLATILE, Leaf
from bot.core.plans.coverage import find_differences, mark_volatile_values
from bot.core.plans.digest import compute_digest
from bot.core.plans.masking import mask_secrets
from bot.core.plans.outputs import Output
from bot.core.plans.terraform_parser import UnreadablePlanError, parse_terraform_outputs, parse_terraform_plan
from bot.render.plan.changes import render_plan_blocks
from bot.render.text.blocks import fit_blocks
from tests.support.builders.plan_builder import HASH_KEY
from tests.support.tools import get_package_prefix, get_program_path

RANDOM_PROVIDER = """
terraform {
  required_providers {
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}
"""


class RootDirectory:
    def __init__(self, tool, path):
        self.tool, self.path = tool, path
        path.mkdir(exist_ok=True)

    def run_tool(self, subcommand, *arguments, expect_success=True):
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.path), "CHECKPOINT_DISABLE": "1"}
        command = [get_program_path(self.tool), subcommand, "-no-color", *arguments]
        process = subprocess.run(command, cwd=self.path, env=environment, capture_output=True, check=False)
        assert (process.returncode == 0) == expect_success, process.stderr.decode()
        return process.stdout

    def write_code(self, code):
        (self.path / "main.tf").write_text(code)
        if RANDOM_PROVIDER in code and not (self.path / ".terraform").exists():
            self.run_tool("init", f"-plugin-dir={get_package_prefix('terraform-provider-random') / 'plugins'}")
        return self

    def run_apply(self, expect_success=True):
        self.run_tool("apply", "-auto-approve", expect_success=expect_success)

    def run_plan(self, *arguments, expect_success=True):
        self.plan_output = self.run_tool("plan", "-out=plan", *arguments, expect_success=expect_success).decode()
        return parse_terraform_plan(self.run_tool("show", "-json", "plan"), hash_key=HASH_KEY, checkout=str(self.path))


@pytest.fixture(params=["tofu", "terraform"])
def root(request, tmp_path):
    return RootDirectory(request.param, tmp_path.resolve() / "root")


def format_data_resource(name, *lines):
    return f'resource "terraform_data" "{name}" {{\n' + "\n".join(lines) + "\n}\n"


def index_by_address(parsed_plan):
    return {change.address: change for change in parsed_plan.changes.changes}


CREATE_FIRST = "lifecycle { create_before_destroy = true }"


def format_file_check(file, when="create"):
    return f'provisioner "local-exec" {{\nwhen = {when}\ncommand = "test -e {file}"\n}}'


def test_every_change_action_is_parsed(root):
    old = "".join(
        format_data_resource(name, 'input = "a"')
        for name in ("same", "updated", "deleted", "forgotten", "old", "older")
    )
    root.write_code(
        old
        + format_data_resource("replaced", "triggers_replace = 1")
        + format_data_resource("swapped", "triggers_replace = 1", CREATE_FIRST)
        + 'output "gone" { value = 1 }\noutput "same" { value = toset(["a"]) }'
    ).run_apply()
    assert parse_terraform_outputs(root.run_tool("output", "-json"))["same"] == Output(
        '["a"]', '["set","string"]', changed=False
    )
    parsed_plan = root.write_code(
        format_data_resource("same", 'input = "a"')
        + format_data_resource("updated", 'input = "b"')
        + format_data_resource("new", 'input = "a"')
        + format_data_resource("newer", 'input = "b"')
        + format_data_resource("created", "input = [9007199254740993, 0.1000000000000000000001, abspath(path.module)]")
        + format_data_resource("replaced", "triggers_replace = 2")
        + format_data_resource("swapped", "triggers_replace = 2", CREATE_FIRST)
        + format_data_resource("imported")
        + """
        moved {
          from = terraform_data.old
          to   = terraform_data.new
        }
        moved {
          from = terraform_data.older
          to   = terraform_data.newer
        }
        removed {
          from = terraform_data.forgotten
          lifecycle { destroy = false }
        }
        import {
          to = terraform_data.imported
          id = "outside"
        }
        output "same" { value = toset(["a"]) }
        output "known" { value = tomap({ n = 9007199254740993 }) }
        output "partly" { value = { a = 1, id = terraform_data.created.id } }
        output "unset" { value = null }
        """
    ).run_plan()
    changes = {
        address.removeprefix("terraform_data."): change for address, change in index_by_address(parsed_plan).items()
    }

    assert {name: change.action for name, change in changes.items()} == {
        "created": "create",
        "updated": "update",
        "deleted": "delete",
        "forgotten": "forget",
        "replaced": "replace",
        "swapped": "replace",
        "imported": "import",
        "new": "move",
        "newer": "update",
        "output.gone": "delete",
        "output.known": "create",
        "output.partly": "create",
    }
    assert [leaf.after for leaf in changes["created"].leaves if leaf.path[0] == "input"] == [
        "9007199254740993",
        "0.1000000000000000000001",
        '"<checkout>"',
    ]
    assert changes["updated"].leaves == (Leaf(("input",), '"a"', '"b"'), Leaf(("output",), '"a"', UNKNOWN))
    assert (changes["replaced"].create_first, changes["swapped"].create_first) == (False, True)
    assert changes["replaced"].forced_by == (("triggers_replace",),)
    assert (changes["new"].moved_from, changes["newer"].moved_from) == ("terraform_data.old", "terraform_data.older")
    assert changes["imported"].import_id == changes["imported"].object_id == "outside"
    assert changes["deleted"].object_id in (root.path / "terraform.tfstate").read_text()
    assert parsed_plan.outputs == {
        "known": Output('{"n":9007199254740993}', '["map","number"]'),
        "partly": Output(None),
        "same": Output('["a"]', '["set","string"]', changed=False),
    }

    copied_plan = RootDirectory(root.tool, shutil.copytree(root.path, root.path.with_name("elsewhere"))).run_plan()
    assert compute_digest("patch", {"root": copied_plan.changes}) == compute_digest(
        "patch", {"root": parsed_plan.changes}
    )


def test_secret_is_absent_from_change_set_note_and_log(root):
    def build_code(secret):
        literal = json.dumps(secret).replace("${", "$${")
        return (
            RANDOM_PROVIDER
            + f'variable "token" {{\nsensitive = true\ndefault = {literal}\n}}\n'
            + 'resource "random_password" "made" { length = 20 }\n'
            + "locals { clear = nonsensitive(var.token) }\n"
            + format_data_resource("direct", "input = var.token")
            + format_data_resource(
                "generated", "input = random_password.made.result", f"triggers_replace = {len(secret)}"
            )
            + format_data_resource("short", f'input = sensitive("{len(secret)}")')
            + format_data_resource("keyed", "for_each = toset([local.clear])", "input = { (local.clear) = 1 }")
            + format_data_resource(
                "copied", 'input = ["u:${local.clear}@h", jsonencode([local.clear]), base64encode("u:${local.clear}")]'
            )
        )

    old, new = 'Qx7"<Zr9&Wv', "Kp3 Lm8${Nt5+Jd"
    root.write_code(build_code(old)).run_apply()
    state = json.loads((root.path / "terraform.tfstate").read_text())
    password = next(
        resource["instances"][0]["attributes"]["result"]
        for resource in state["resources"]
        if resource["name"] == "made"
    )
    parsed_plan = root.write_code(build_code(new)).run_plan()

    log = mask_secrets(root.plan_output, parsed_plan.secrets)
    visible_text = (
        repr(parsed_plan.changes) + fit_blocks(render_plan_blocks({"root": parsed_plan.changes}), 65536) + log
    )
    encoded = [base64.b64encode(f"u:{secret}".encode()).decode()[4:12] for secret in (old, new)]
    for fragment in ("Qx7", "Zr9", "Kp3", "Nt5", password[:10], password[10:], *encoded):
        assert fragment not in visible_text
    short_secret_change = index_by_address(parsed_plan)["terraform_data.short"]
    assert [leaf.before.startswith(SENSITIVE) for leaf in short_secret_change.leaves] == [True, True]
    assert find_differences(parsed_plan.changes, root.write_code(build_code(new[::-1])).run_plan().changes)


@pytest.mark.parametrize("lifecycle", ["", CREATE_FIRST])
def test_approval_covers_retry_of_a_failed_create(root, lifecycle):
    outputs = 'output "old" { value = terraform_data.old.id }\n'
    root.write_code(format_data_resource("old", "triggers_replace = 1", lifecycle) + outputs).run_apply()
    outputs += 'output "new" { value = terraform_data.new.output }\n'
    code = format_data_resource(
        "old", "triggers_replace = 2", lifecycle, format_file_check("ok")
    ) + format_data_resource("new", 'input = "a"', format_file_check("ok"))
    code += outputs
    approved = root.write_code(code).run_plan().changes
    root.run_apply(expect_success=False)
    remaining_plan = root.run_plan().changes

    assert [change.address for change in remaining_plan.changes if change.tainted] == [
        "terraform_data.new",
        "terraform_data.old",
    ]
    assert find_differences(approved, remaining_plan) == ()
    assert find_differences(approved, root.write_code(code.replace('"a"', '"b"')).run_plan().changes)


def test_approved_replace_covers_deleting_its_deposed_object(root):
    root.write_code(format_data_resource("this", "triggers_replace = 1", CREATE_FIRST)).run_apply()
    blocker = format_data_resource("blocker", "triggers_replace = terraform_data.this.id", format_file_check("ok"))
    approved = (
        root.write_code(format_data_resource("this", "triggers_replace = 2", CREATE_FIRST) + blocker).run_plan().changes
    )
    root.run_apply(expect_success=False)
    remaining_plan = root.run_plan().changes

    assert [change.action for change in remaining_plan.changes if change.deposed] == ["delete"]
    assert find_differences(approved, remaining_plan) == ()
    destroyed = find_differences(approved, root.write_code("").run_plan().changes)
    assert ("terraform_data.this", "delete") in {(difference.address, difference.action) for difference in destroyed}


def test_same_change_to_another_object_is_not_covered(root):
    first, second = (
        format_data_resource("this", "triggers_replace = 1"),
        format_data_resource("this", "triggers_replace = 2"),
    )
    root.write_code(first).run_apply()
    approved = root.write_code(second).run_plan().changes
    root.write_code(first).run_tool("apply", "-auto-approve", "-replace=terraform_data.this")

    assert [
        difference.kind for difference in find_differences(approved, root.write_code(second).run_plan().changes)
    ] == ["object"]


def test_value_that_differs_between_plans_is_marked_volatile(root):
    def plan_with_size(size):
        (root.path / "now").write_text(str(next(counter)))
        return (
            root.write_code(format_data_resource("this", f'input = {{ at = file("now"), size = {size} }}'))
            .run_plan()
            .changes
        )

    counter = iter(range(9))
    first, second = plan_with_size(1), plan_with_size(1)
    marked = mark_volatile_values(first, second)

    assert find_differences(first, second)
    assert [leaf.path for leaf in marked.changes[0].leaves if leaf.after == VOLATILE] == [("input", "at")]
    assert [difference.path for difference in find_differences(marked, plan_with_size(2))] == [("input", "size")]


def test_destroy_plan_is_parsed_and_errored_plan_is_rejected(root):
    root.write_code(format_data_resource("this")).run_apply()
    assert root.run_plan("-destroy").changes.is_destructive

    root.write_code(
        format_data_resource(
            "this", "lifecycle {", "precondition {", 'condition = path.module == ""', 'error_message = "No."', "}", "}"
        )
    )
    with pytest.raises(UnreadablePlanError, match="stopped at an error"):
        root.run_plan(expect_success=False)


def test_terraform_action_is_parsed_as_an_invoke_change(tmp_path):
    root = RootDirectory("terraform", tmp_path)
    root.write_code(
        'action "local_command" "greet" {\nconfig { command = "true" }\n}\n'
        + format_data_resource(
            "this",
            "lifecycle {",
            "action_trigger {",
            "events = [after_create]",
            "actions = [action.local_command.greet]",
            "}",
            "}",
        )
    ).run_tool("init", f"-plugin-dir={get_package_prefix('terraform-provider-local') / 'plugins'}")

    action = index_by_address(root.run_plan())["action.local_command.greet"]
    assert (action.action, action.type) == ("invoke", "local_command")
    assert Leaf(("config", "command"), None, '"true"') in action.leaves
    assert Leaf(("trigger",), None, '"AfterCreate terraform_data.this"') in action.leaves
