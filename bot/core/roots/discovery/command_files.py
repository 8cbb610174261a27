"""Finds the checkout files that the arguments of a hook or a command planner name."""

import re
from collections.abc import Iterable, Sequence

from bot.core.config.model import Config
from bot.core.config.ruleset import RULES_DIRECTORY
from bot.core.roots.discovery.path_resolver import make_absolute
from bot.core.roots.discovery.scan_result import RootScan
from bot.core.util import globs

WORD_BREAK = re.compile(r"""[\s"'`;&|<>()=,]+""")


def record_command_files(scan: RootScan, directory: str, arguments: Iterable[str]) -> None:
    """Record the files, directories and scripts that `arguments` name, for a command that runs in `directory`."""
    for argument in arguments:
        for word in {argument, argument.partition("=")[2], *WORD_BREAK.split(argument)} - {""}:
            if scan.record_file(directory, word):
                scan.record_script_tree(directory, word)
            elif "*" in word or "?" in word:
                # Only a shell expands these, and a word without a slash or a dot is rarely a path.
                if "." in word or "/" in word:
                    scan.record_glob(directory, word.replace("{", "?").replace("}", "?"))
            # `.` only sets the scope of a scanner. As a tree, it would make every file select every root.
            elif (path := scan.resolve_path(directory, word)) and path != "." and scan.resolver.is_directory(path):
                scan.trees.add(path)


def record_hook_files(scan: RootScan, config: Config, root_name: str, root_directory: str) -> None:
    """Record the files that the hooks in `config` name when they run for the root `root_name`."""
    for hook in (hook for hooks in config.hooks.values() for hook in hooks):
        if hook.targets is None or globs.matches_any_name(hook.targets, (root_name, root_directory)):
            arguments = _list_checkout_arguments(hook.command, root_name, root_directory)
            record_command_files(scan, root_directory if hook.per_root else ".", arguments)


def _list_checkout_arguments(command: Sequence[str], root_name: str, root_directory: str) -> Iterable[str]:
    """Yield the arguments of `command` with the root's placeholders substituted, except paths of rule scripts."""
    for argument in command:
        # The runner takes such a script from the active rules, not from the checkout.
        if not argument.removeprefix("./").startswith(RULES_DIRECTORY) and argument != "{root}":
            yield argument.replace("{root}", root_name).replace("{dir}", make_absolute(root_directory))
