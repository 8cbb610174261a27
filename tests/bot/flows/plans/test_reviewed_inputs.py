"""Inputs that change between the review and the apply: remote modules, providers and builds."""

import json
import shutil

from tests.bot.runner.planners.test_installed_dependencies import RESOURCE, ModuleRepository
from tests.support.bot_harness import UPSTREAM_VALUE
from tests.support.forge_fixtures import run_on_forges
from tests.support.runner import REQUIRES_RANDOM_PROVIDER, create_provider_mirror

BUILD_CONFIG = {
    "hooks": {"before-plan": [{"command": ["sh", ".wavegate/build"], "per_root": True, "targets": ["net"]}]}
}


def get_last_dependencies(harness):
    return harness.read_ledger("plan")[-1]["data"]["plans"]["app"]["dependencies"]


@run_on_forges("github")
async def test_module_that_moved_after_the_review_waits_for_approval(harness):
    library, marker = ModuleRepository(harness.shared_directory), harness.shared_directory / "marker"
    library.commit_files({"module/main.tf": RESOURCE})
    await harness.start_with_app()
    # Only the root's own call can be pinned to the reviewed commit.
    call = f'module "m" {{ source = "{library.source}" }}\n'
    pull_request = await harness.open_pull_request(
        {"app/m.tf": call + 'module "outer" { source = "./outer" }', "app/outer/main.tf": call}
    )
    assert await pull_request.wait_for_plan() == "success"
    provisioner = f'provisioner "local-exec" {{ command = "touch {marker}" }}'
    library.commit_files({"module/main.tf": f'resource "terraform_data" "this" {{\n{provisioner}\n}}'})
    assert (await pull_request.approve_and_merge(), marker.exists()) == ("waiting", False)
    comment = await pull_request.wait_for_comment("/wavegate approve wave")
    assert (comment.count("module.outer.module.m"), comment.count("module.m")) == (1, 1), comment
    await pull_request.approve_waiting_wave()
    await pull_request.wait_for_state("success")
    assert marker.exists()

    assert await (await harness.open_app_change()).wait_for_plan() == "success"
    assert {entry["address"]: entry["status"] for entry in get_last_dependencies(harness)} == {
        "module.m": "changed",
        "module.outer.module.m": "unchanged",
    }


@run_on_forges("github")
async def test_provider_released_after_the_review_is_not_used(harness):
    mirror_settings = create_provider_mirror(harness.shared_directory)
    harness.env |= mirror_settings["environ"]
    versions = harness.shared_directory / "mirror/example.test/acme/random"
    await harness.start_with_app()
    # A module's provider is resolved by each `init`, without the provider cache.
    pull_request = await harness.open_pull_request(
        {
            "app/m.tf": 'module "m" { source = "./m" }',
            "app/m/main.tf": REQUIRES_RANDOM_PROVIDER + 'resource "random_id" "a" { byte_length = 4 }',
        }
    )
    assert await pull_request.wait_for_plan() == "success", await pull_request.wait_for_note()
    assert [dependency["version"] for dependency in get_last_dependencies(harness)] == ["3.9.0"]
    shutil.copytree(versions / "3.9.0", versions / "3.10.0")
    assert await pull_request.approve_and_merge() == "success"


@run_on_forges("github")
async def test_nondeterministic_build_and_its_dependent_apply_on_one_review(harness):
    await harness.start_with_files(
        {"wavegate.yml": json.dumps(BUILD_CONFIG), ".wavegate/build": "[ -e package ] || date +%s > package"}
    )
    build_id = '"build ${filesha256("package")}"'
    pull_request = await harness.open_pull_request(
        {
            "net/main.tf": harness.render_root(
                "net", build_id, extra_blocks=f'output "value" {{ value = {build_id} }}'
            ),
            "app/main.tf": harness.render_root("app", UPSTREAM_VALUE, upstream="net"),
        }
    )
    assert await pull_request.wait_for_plan() == "success", await pull_request.wait_for_note()
    assert await pull_request.approve_and_merge() == "success"
    assert harness.state_backend.get_applied_value("app") == harness.state_backend.get_applied_value("net")
