"""Builds an OPA query that evaluates Rego policies as conftest does, and parses its output.

The output is masked before it is parsed, and a plan controls what is masked. So the output identifies each rule by
an index, which masking can corrupt but not change into another index, and ends with its line count.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bot.core.plans.findings import Finding, FindingEffect

REPORT_QUERY = "data.wavegate_report.text"
MAX_MESSAGES = 20
MAX_MESSAGE_LENGTH = 1000

_EFFECTS: Mapping[str, FindingEffect] = {"deny": "deny", "violation": "deny", "warn": "warn", "hold": "hold"}
_PACKAGE = re.compile(r"^[ \t]*package\s+([^\s#;]+)", re.MULTILINE)
# False matches are harmless: a name that is not a rule has no value.
_RULE_NAME = re.compile(rf"\b((?:{'|'.join(_EFFECTS)})(?:_\w+)?|exception)\b", re.ASCII)
_FUNCTION = re.compile(r"^[ \t]*(?:default\s+)?(\w+)\(", re.MULTILINE)

_MODULE = f"""
package wavegate_report

import rego.v1

# conftest reads only sets and arrays. An object, `true` or a string is clearly intended as a match too.
items(value) := [item | some item in value] if type_name(value) in {{"set", "array"}}
else := [key | some key, true in value] if is_object(value)
else := []

bare_items(value, bare) := [""] if {{ bare; value == true }}
else := [value] if {{ bare; is_string(value) }}
else := items(value)

wording(item) := item if is_string(item)
else := item.msg if is_string(item.msg)
else := json.marshal(item)

# Truncating a message here could leave part of a secret, which masking would then miss.
bounded(message) := message if count(message) <= 4000
else := "The message is too long to show."

first(messages) := messages if count(messages) <= {MAX_MESSAGES}
else := array.concat(
    array.slice(messages, 0, {MAX_MESSAGES}),
    [sprintf("And %d more.", [count(messages) - {MAX_MESSAGES}])],
)

excepted(check) if check.exceptions[_][_][_] == check.suffix

lines := [sprintf("%d %s", [index, json.marshal(message)]) |
    some index, check in checks
    not excepted(check)
    some value in check.values
    some message in first([bounded(wording(item)) | some item in bare_items(value, check.suffix == "")])
]

text := concat("\\n", array.concat(lines, [sprintf("=%d", [count(lines)])]))
"""


@dataclass(frozen=True, slots=True, order=True)
class RegoCheck:
    package: str
    rule: str
    has_exceptions: bool


def find_checks(sources: Iterable[str]) -> list[RegoCheck]:
    names: dict[str, set[str]] = {}
    functions: dict[str, set[str]] = {}
    for source in sources:
        if package := _PACKAGE.search(source):
            body = source[package.end() :]
            names.setdefault(package[1], set()).update(_RULE_NAME.findall(body))
            functions.setdefault(package[1], set()).update(_FUNCTION.findall(body))
    rules = {package: rule_names - functions[package] for package, rule_names in names.items()}
    return sorted(
        RegoCheck(package, rule, "exception" in rule_names)
        for package, rule_names in rules.items()
        for rule in rule_names - {"exception"}
    )


def build_report_module(checks: Sequence[RegoCheck]) -> str:
    """Return the Rego module that reports the results of `checks`. It is valid in both Rego v0 and v1."""
    entries = (
        f'{{"values": [v | v := data.{check.package}.{check.rule}], "suffix": "{check.rule.partition("_")[2]}", '
        f'"exceptions": [{f"e | e := data.{check.package}.exception" if check.has_exceptions else ""}]}}'
        for check in checks
    )
    return f"{_MODULE}\nchecks := [{', '.join(entries)}]\n"


def parse_report(checks: Sequence[RegoCheck], output: str) -> tuple[Finding, ...] | None:
    """Return the findings in `output`, or None if the report is incomplete. Text that policies print precedes it."""
    *lines, trailer = output.rstrip("\n").split("\n")
    if not re.fullmatch(r"=[0-9]{1,6}", trailer) or int(trailer[1:]) > len(lines):
        return None
    checks_by_index = {str(index): check for index, check in enumerate(checks)}
    findings = []
    for line in lines[len(lines) - int(trailer[1:]) :]:
        index, _, message = line.partition(" ")
        if (check := checks_by_index.get(index)) is None:
            return None
        effect = _EFFECTS[check.rule.partition("_")[0]]
        findings.append(Finding(f"{check.package}.{check.rule}", effect, _decode_message(message)[:MAX_MESSAGE_LENGTH]))
    return tuple(findings)


def _decode_message(message: str) -> str:
    try:
        return str(json.loads(message))
    except ValueError:  # Masking removed a quote or part of an escape sequence.
        return message
