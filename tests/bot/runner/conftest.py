import asyncio

import pytest

from bot.render.text.apply_failures import describe_apply_failure
from bot.runner.model import Applied, Plan
from tests.support.runner import generate_journal_path, plan_root, start_runner

CREDENTIALS = {"WAVEGATE_PLAN_ENV_ROLE": "planner", "WAVEGATE_APPLY_ENV_ROLE": "applier"}
TERRAFORM_SOURCE = """\
variable "password" {
  default   = "hunter2 \\"and\\" <more>"
  sensitive = true
}
resource "terraform_data" "db" { input = var.password }
resource "terraform_data" "bucket" { input = "public" }
"""


@pytest.fixture
async def hook_runner(tmp_path):
    return await start_runner(tmp_path, CREDENTIALS, programs=("tofu", "opa"))


@pytest.fixture
async def runner(tmp_path):
    return await start_runner(tmp_path)


@pytest.fixture(params=["tofu", "terraform"])
async def engine_runner(request, tmp_path):
    return await start_runner(tmp_path, programs=[request.param], tool=request.param)


async def plan_successfully(runner, checkout, root, other_roots=(), **job_options):
    plan = await plan_root(runner, checkout, root, other_roots, **job_options)
    assert isinstance(plan, Plan), plan
    return plan


async def plan_with_local_backend(runner, checkout, root):
    state_path = checkout.base_directory.parents[2] / "terraform.tfstate"
    backend = f'terraform {{\n backend "local" {{ path = "{state_path}" }}\n}}\n'
    (checkout.tree_directory / root.dir / "backend.tf").write_text(backend)
    return await plan_successfully(runner, checkout, root)


async def apply_successfully(runner, plan):
    outcome = await runner.apply_batch([plan], generate_journal_path(runner.settings.data_dir.parent))
    assert isinstance(outcome, Applied), outcome
    return outcome


def describe_failure(outcome):
    return describe_apply_failure(outcome.message, outcome.report)


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def get_planned_input(plan, address="terraform_data.this"):
    """Return the planned `input` of the resource at `address`, as JSON text."""
    (change,) = (change for change in plan.changes.changes if change.address == address)
    return next(leaf.after for leaf in change.leaves if leaf.path == ("input",))


def find_plaintext_files(directory, *values):
    """Return the files in `directory` that hold an unencrypted plan, a preview's state, or one of `values`."""
    markers = (b"PK\x03\x04", b'"planned_values"', b'"lineage":"preview"', *values)
    return [
        path
        for path in directory.rglob("*")
        if path.is_file() and any(marker in path.read_bytes() for marker in markers)
    ]
