"""Builds the override file that returns a root's moved modules to their reviewed commits or registry versions."""

from collections.abc import Sequence

from bot.core.change_set import Dependency
from bot.core.roots.discovery.hcl import document
from bot.core.roots.discovery.hcl.evaluator import EvaluationScope, StepBudget
from bot.runner import safe_files
from bot.runner.planners.installed_dependencies import read_module_records
from bot.runner.planners.working_directory import WorkingDirectory

_SOURCE_SUFFIXES = (".tf", ".tf.json", ".tofu", ".tofu.json")


def build_module_overrides(
    directory: WorkingDirectory, installed: Sequence[Dependency], pins: Sequence[Dependency]
) -> dict[str, dict[str, str]]:
    """Return override arguments, by module name, for each of `installed` whose source now resolves past `pins`.

    An override file reaches only the module calls of the root itself.
    """
    installed_sources = {(dependency.address, dependency.source) for dependency in installed}
    moved_pins = {
        pin.address: pin for pin in pins if pin not in installed and (pin.address, pin.source) in installed_sources
    }
    overrides = {}
    for record in read_module_records(directory.base_directory, directory.cwd) if moved_pins else ():
        if "." in record.key or (pin := moved_pins.get(f"module.{record.key}")) is None:
            continue
        if pin.version and (constraints := _read_version_constraints(directory, record.key)) is not None:
            # The call's own constraint stays, since another change may have raised it.
            overrides[record.key] = {"version": ", ".join([*constraints, f"= {pin.version}"])}
        elif pin.commit and not pin.version:
            location, _, query = record.source.partition("?")
            # A shallow clone cannot check out a commit id.
            parameters = [entry for entry in query.split("&") if entry.partition("=")[0] not in ("", "ref", "depth")]
            overrides[record.key] = {"source": f"{location}?{'&'.join([*parameters, f'ref={pin.commit}'])}"}
    return overrides


def _read_version_constraints(directory: WorkingDirectory, module_name: str) -> list[str] | None:
    """Return the `version` arguments of the root's call `module_name`, or None unless all are known."""
    scope, constraints = EvaluationScope(StepBudget(10_000)), list[object]()
    for path in sorted(directory.cwd.iterdir()):
        if path.name.endswith(_SOURCE_SUFFIXES):
            try:
                content = safe_files.read_file(directory.tree_directory, path.resolve(), document.MAX_FILE_BYTES)
            except OSError, ValueError:
                return None
            blocks = document.parse_document(content, path.suffix == ".json").body.find_blocks("module")
            constraints += (
                scope.evaluate_attribute(block, "version", "") for block in blocks if block.name == module_name
            )
    strings = [constraint for constraint in constraints if isinstance(constraint, str)]
    return list(filter(None, strings)) if strings and len(strings) == len(constraints) else None
