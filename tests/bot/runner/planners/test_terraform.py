import asyncio
import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from bot.core.roots.model import Root
from bot.core.util.diagnostic import Diagnostic
from bot.runner.model import Failed
from tests.bot.runner.conftest import apply_successfully, get_planned_input, plan_successfully
from tests.support import tools
from tests.support.runner import (
    REQUIRES_RANDOM_PROVIDER,
    create_checkout,
    create_provider_mirror,
    generate_journal_path,
    plan_root,
    start_runner,
    write_files,
)

APP = Root("app", "app")
RESOURCE = 'resource "terraform_data" "this" {\n  input = %s\n}\n'


async def test_root_is_planned_applied_and_destroyed(engine_runner, tmp_path, state_backend):
    checkout = create_checkout(tmp_path, {"app/main.tf": state_backend.render_root("app", '"one"')})
    plan = await plan_successfully(engine_runner, checkout, APP)
    assert (get_planned_input(plan), state_backend.applies, state_backend.documents) == ('"one"', [], {})
    assert json.loads(plan.plan_json.read_bytes())["resource_changes"][0]["address"] == "terraform_data.this"
    assert "1 added" in (await apply_successfully(engine_runner, plan)).output
    assert state_backend.get_applied_value("app") == "one"
    assert (await plan_successfully(engine_runner, checkout, APP)).changes.is_empty
    await apply_successfully(engine_runner, await plan_successfully(engine_runner, checkout, APP, destroy=True))
    assert state_backend.get_applied_value("app") is None


async def test_second_plan_reuses_init_and_first_plan_still_applies(tmp_path, state_backend):
    spy = f'#!/bin/sh\necho "$1" >> {tmp_path}/log/calls\nexec {tools.get_program_path("tofu")} "$@"\n'
    write_files(tmp_path, {"spy/tofu": spy, "log/calls": ""})
    runner = await start_runner(tmp_path, {"PATH": f"{tmp_path}/spy"}, sandbox_write=(tmp_path / "log",))
    checkout = create_checkout(tmp_path, {"app/main.tf": state_backend.render_root("app", '"one"')})
    first = await plan_successfully(runner, checkout, APP)
    second = await plan_successfully(runner, checkout, APP)
    await apply_successfully(runner, first)
    assert first.plan_file != second.plan_file
    assert (tmp_path / "log/calls").read_text().split() == ["init", "plan", "show", "plan", "show", "apply"]


async def test_change_set_is_independent_of_the_checkout_path(runner, tmp_path, state_backend):
    files = {"app/main.tf": state_backend.render_root("app", "abspath(path.module)")}
    first, second = [await plan_successfully(runner, create_checkout(tmp_path, files), APP) for _ in range(2)]
    assert first.changes == second.changes


async def test_roots_in_one_directory_run_concurrently_in_isolation(engine_runner, tmp_path, state_backend):
    files = {
        "app/main.tf": 'terraform {\n backend "http" {}\n}\nvariable "size" {}\n'
        + 'module "m" { source = "../shared" }\n'
        + RESOURCE % '"${var.size} ${basename(path.cwd)} ${module.m.path}"',
        "shared/main.tf": 'output "path" { value = path.module }',
        "app/a.tfvars": 'size = "small"',
        "app/b.tfvars": 'size = "large"',
        "app/a.backend": f'address = "{state_backend.url}/a"',
    }
    first_root = Root("a", "app", var_files=("a.tfvars",), backend_config=("a.backend",))
    second_root = Root("b", "app", var_files=("b.tfvars",), backend_config=(f"address={state_backend.url}/b",))
    checkout = create_checkout(tmp_path, files)
    plans = await asyncio.gather(
        plan_successfully(engine_runner, checkout, first_root, [second_root]),
        plan_successfully(engine_runner, checkout, second_root, [first_root]),
    )
    await asyncio.gather(*(apply_successfully(engine_runner, plan) for plan in plans))
    assert (state_backend.get_applied_value("a"), state_backend.get_applied_value("b")) == (
        "small app ../shared",
        "large app ../shared",
    )


@pytest.mark.parametrize("tool", ["tofu", "terraform"])
async def test_new_workspace_plans_and_applies(tool, tmp_path):
    state_directory = tmp_path / "store"
    state_directory.mkdir()
    runner = await start_runner(tmp_path, programs=[tool], tool=tool, sandbox_write=(state_directory,))
    settings = f'path = "{state_directory}/default"\n workspace_dir = "{state_directory}"'
    backend = f'terraform {{\n backend "local" {{\n {settings}\n}}\n}}\n'
    checkout = create_checkout(tmp_path, {"app/main.tf": backend + RESOURCE % "terraform.workspace"})
    plan = await plan_successfully(runner, checkout, replace(APP, workspace="prod"))
    assert [path for path in state_directory.rglob("*") if path.is_file()] == []
    await apply_successfully(runner, plan)
    state = json.loads((state_directory / "prod/terraform.tfstate").read_text())
    assert state["resources"][0]["instances"][0]["attributes"]["input"]["value"] == "prod"


async def test_opentofu_backend_can_use_a_var_file(runner, tmp_path, state_backend):
    main = 'variable "at" {}\nterraform {\n backend "http" { address = var.at }\n}\n' + RESOURCE % '"one"'
    checkout = create_checkout(tmp_path, {"app/main.tf": main, "app/a.tfvars": f'at = "{state_backend.url}/app"'})
    await apply_successfully(runner, await plan_successfully(runner, checkout, replace(APP, var_files=("a.tfvars",))))
    assert state_backend.get_applied_value("app") == "one"


@pytest.mark.parametrize(
    ("backend", "config", "workspace"),
    [
        ("", (), None),
        ('backend "local" {}', (), None),
        ('backend "local" {}', ("path=../../../state",), None),
        ('backend "local" {}', ("path=TREE/app/state",), None),
        ('backend "local" {}', ("path=TMP/state",), "prod"),
    ],
)
async def test_ephemeral_state_backend_is_rejected(runner, tmp_path, backend, config, workspace):
    checkout = create_checkout(tmp_path, {"app/main.tf": f"terraform {{\n{backend}\n}}\n" + RESOURCE % 1})
    config = tuple(
        setting.replace("TREE", str(checkout.tree_directory)).replace("TMP", str(tmp_path)) for setting in config
    )
    failure = await plan_root(runner, checkout, replace(APP, backend_config=config, workspace=workspace))
    assert "temporary checkout" in failure.message


async def test_committed_data_directory_is_ignored(runner, tmp_path):
    backend_record = json.dumps({"version": 3, "backend": {"type": "http", "config": {}}})
    checkout = create_checkout(
        tmp_path, {"app/main.tf": RESOURCE % 1, "app/.terraform/terraform.tfstate": backend_record}
    )
    assert "temporary checkout" in (await plan_root(runner, checkout, APP)).message


async def test_errors_have_repository_relative_file_and_line(engine_runner, tmp_path, state_backend):
    files = {
        "envs/app/main.tf": state_backend.render_backend("app") + 'module "m" { source = "../../modules/m" }',
        "modules/m/main.tf": "\n" + RESOURCE % "var.connection_refused",
        "broken/main.tf": "\n\n\nresource {",
    }
    checkout = create_checkout(tmp_path, files)
    failure = await plan_root(engine_runner, checkout, Root("app", "envs/app"))
    assert failure.message.startswith("Error: Reference to undeclared input variable")
    assert "on modules/m/main.tf:3," in failure.message
    assert not failure.transient
    assert "on broken/main.tf:4" in (await plan_root(engine_runner, checkout, Root("broken", "broken"))).message


async def test_unreachable_backend_and_held_lock_are_transient(runner, tmp_path, state_backend):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        unreachable_backend = f'terraform {{\n backend "http" {{\n address = "{url}"\n retry_max = 0\n}}\n}}'
        checkout = create_checkout(
            tmp_path, {"down/main.tf": unreachable_backend, "app/main.tf": state_backend.render_root("app", 1)}
        )
        assert (await plan_root(runner, checkout, Root("down", "down"))).transient
    state_backend.locks["app"] = b'{"ID": "held-by-someone"}'
    failure = await runner.apply_batch(
        [await plan_successfully(runner, checkout, APP)], generate_journal_path(tmp_path)
    )
    assert failure.transient
    assert "held-by-someone" in failure.message


async def test_root_with_diagnostics_or_outside_the_checkout_is_not_run(runner, tmp_path):
    checkout = create_checkout(tmp_path, {"app": tmp_path, "loop": Path("loop")})
    invalid_root = replace(APP, problems=(Diagnostic("a cycle", "app/main.tf", 2),))
    assert await plan_root(runner, checkout, invalid_root) == Failed("app/main.tf:2: a cycle")
    assert await plan_root(runner, checkout, APP) == Failed("Path app resolves outside the checkout directory.")
    assert await plan_root(runner, checkout, Root("x", "x")) == Failed("x is not a directory of this commit.")
    assert (await plan_root(runner, checkout, Root("loop", "loop"))).message.startswith("Path loop cannot be resolved")


async def test_credential_is_masked_in_the_change_set(tmp_path, state_backend):
    runner = await start_runner(tmp_path, {"WAVEGATE_RUN_ENV_TF_VAR_password": "hunter2-hunter2"})
    main = state_backend.render_root("app", '"uses ${var.password}"', extra_blocks='variable "password" {}')
    plan = await plan_successfully(runner, create_checkout(tmp_path, {"app/main.tf": main}), APP)
    assert get_planned_input(plan).startswith('"uses (sensitive:')
    assert "hunter2" not in repr(plan)


async def test_providers_install_from_a_read_only_mirror(tmp_path, state_backend):
    runner = await start_runner(tmp_path, **create_provider_mirror(tmp_path))
    main = (
        state_backend.render_backend("app")
        + REQUIRES_RANDOM_PROVIDER
        + 'resource "random_password" "this" { length = 20 }'
    )
    # Deep enough that the provider's socket would not fit in TMPDIR.
    checkout = create_checkout(tmp_path / ("deep" * 20), {"app/main.tf": main})
    await apply_successfully(runner, await plan_successfully(runner, checkout, APP))
    assert json.loads(state_backend.documents["app"])["resources"][0]["type"] == "random_password"
