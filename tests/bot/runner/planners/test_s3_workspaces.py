"""Unlike the local backend, S3 lists only the workspaces that have a state."""

import json

import pytest
from aiohttp import web

from bot.core.roots.model import Root
from tests.bot.runner.conftest import apply_successfully, plan_successfully
from tests.support.runner import create_checkout, start_runner

MAIN = """terraform {
  backend "s3" {
    bucket    = "states"
    key       = "app"
    region    = "us-east-1"
    endpoints = { s3 = "URL", sts = "URL", iam = "URL" }

    use_path_style              = true
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
    skip_s3_checksum            = true
  }
}
output "workspace" { value = terraform.workspace }
"""
ENVIRON = {
    "WAVEGATE_RUN_ENV_AWS_ACCESS_KEY_ID": "made-up-id",
    "WAVEGATE_RUN_ENV_AWS_SECRET_ACCESS_KEY": "made-up-key",
    "WAVEGATE_RUN_ENV_AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.mark.parametrize("tool", ["tofu", "terraform"])
async def test_new_workspace_applies_without_writing_the_default_state(tool, tmp_path, aiohttp_raw_server):
    objects = {}

    async def handle_s3_request(request):
        key = request.path.removeprefix("/states").strip("/")
        if not key:
            entries = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in objects)
            return web.Response(text=f"<ListBucketResult>{entries}</ListBucketResult>")
        if request.method == "PUT":
            objects[key] = await request.read()
            return web.Response()
        if key in objects:
            return web.Response(body=objects[key])
        return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")

    server = await aiohttp_raw_server(handle_s3_request)
    runner = await start_runner(tmp_path, ENVIRON, programs=[tool], tool=tool)
    checkout = create_checkout(tmp_path, {"app/main.tf": MAIN.replace("URL", f"http://127.0.0.1:{server.port}")})
    await apply_successfully(runner, await plan_successfully(runner, checkout, Root("app", "app", workspace="prod")))
    assert list(objects) == ["env:/prod/app"]
    assert json.loads(objects["env:/prod/app"])["outputs"]["workspace"]["value"] == "prod"
