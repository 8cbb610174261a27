"""Evaluates the active Rego policies with OPA, in the sandbox and without credentials."""

import asyncio
import json
import re
from pathlib import Path

from bot.core.config.ruleset import POLICY_DIRECTORY, is_rego_policy
from bot.core.plans.findings import Finding
from bot.core.plans.masking import mask_secrets
from bot.core.policy.cel_table import PolicyContext
from bot.core.policy.rego import REPORT_QUERY, RegoCheck, build_report_module, find_checks, parse_report
from bot.runner.model import CommandRequest, CommandResult, Plan
from bot.runner.planners.working_directory import create_run_directory
from bot.runner.process.toolchain import ToolUnavailableError
from bot.runner.runner import Runner

TIMEOUT_SECONDS = 120
MAX_ERROR_LENGTH = 2000

_SOURCE = "rego"
_EVAL_OPTIONS = ("--format=raw", "--fail", "--ignore=*_test.rego")
_COMPILE_ERROR = re.compile(r"rego_\w+_error")
_V0_SYNTAX_ERROR = re.compile(r"keyword is required|deprecated built-in")


async def evaluate_policies(runner: Runner, plan: Plan, context: PolicyContext) -> tuple[Finding, ...]:
    """Return the findings of the Rego policies for `plan`. Any incomplete evaluation is an `error` finding."""
    sources = await asyncio.to_thread(_read_policy_sources, plan.job.checkout.rules_directory)
    if not sources:
        return ()
    try:
        opa = await runner.resolve_program("opa")
    except ToolUnavailableError as error:
        return (Finding(_SOURCE, "error", str(error)),)
    checks = find_checks(sources)
    input_directory = await asyncio.to_thread(_write_inputs, plan, checks, context)
    result = await _run_opa(runner, plan, [str(opa), "eval"], input_directory)
    if result.exit_code and _COMPILE_ERROR.search(result.output):
        v0_result = await _run_opa(runner, plan, [str(opa), "eval", "--v0-compatible"], input_directory)
        v0_compiled = not (v0_result.exit_code and _COMPILE_ERROR.search(v0_result.output))
        if v0_compiled or _V0_SYNTAX_ERROR.search(result.output):
            result = v0_result
    if result.exit_code != 0:
        output = re.sub(r"(?<![\w/])policy/", POLICY_DIRECTORY, result.output.strip())
        return (Finding(_SOURCE, "error", f"OPA could not evaluate the policies: {output[-MAX_ERROR_LENGTH:]}"),)
    findings = parse_report(checks, result.output)
    if findings is None:
        return (Finding(_SOURCE, "error", "OPA's output was too long, or could not be parsed after masking."),)
    if not checks:
        return (Finding(_SOURCE, "warn", f"No policy in {POLICY_DIRECTORY} has a deny, violation, warn or hold rule."),)
    # Decoding a message can expose a secret that was escaped twice.
    return tuple(
        Finding(finding.source, finding.effect, mask_secrets(finding.message, plan.secrets)) for finding in findings
    )


def _read_policy_sources(rules_directory: Path) -> list[str]:
    paths = (
        path
        for path in (rules_directory / POLICY_DIRECTORY).rglob("*.rego")
        if is_rego_policy(path.relative_to(rules_directory).as_posix())
    )
    return [path.read_text("utf-8-sig", errors="replace") for path in paths if path.is_file()]


def _write_inputs(plan: Plan, checks: list[RegoCheck], context: PolicyContext) -> Path:
    input_directory = create_run_directory(plan.job.checkout.base_directory.resolve())
    (input_directory / "report.rego").write_text(build_report_module(checks), "utf-8")
    (input_directory / "context.json").write_text(json.dumps({"wavegate": context.build_variables()}))
    return input_directory


async def _run_opa(runner: Runner, plan: Plan, command: list[str], input_directory: Path) -> CommandResult:
    data_options = [
        f"--data={path}" for path in ("policy", input_directory / "report.rego", input_directory / "context.json")
    ]
    plan_path = create_run_directory(plan.job.checkout.base_directory.resolve()) / "plan.json"
    request = CommandRequest(
        argv=[*command, *_EVAL_OPTIONS, *data_options, f"--input={plan_path}", REPORT_QUERY],
        checkout=plan.job.checkout,
        cwd=(plan.job.checkout.rules_directory / POLICY_DIRECTORY).parent,
        stage=None,
        timeout_seconds=TIMEOUT_SECONDS,
        readable=[input_directory],
        secrets=plan.secrets,
        encrypted_inputs={plan_path: plan.plan_json},
    )
    return await runner.run_command(request)
