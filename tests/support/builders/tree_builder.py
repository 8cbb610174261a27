"""Builds in-memory file trees and common HCL snippets."""

import hashlib

from bot.core.config.model import Config
from bot.core.roots.discovery import discover_roots


class Symlink(str):
    """A symlink's target."""


class MemoryTree:
    def __init__(self, files):
        self.links = {path: str(content) for path, content in files.items() if isinstance(content, Symlink)}
        self._contents = {
            path: content if isinstance(content, bytes) else content.encode() for path, content in files.items()
        }
        self.files = {path: hashlib.sha256(content).hexdigest() for path, content in self._contents.items()}
        self.read_paths = []

    def read_file(self, path):
        self.read_paths.append(path)
        return self._contents[path]


def discover_layout(files, **config):
    return discover_roots(MemoryTree(files), Config.model_validate(config))


def discover_root_map(files, **config):
    return discover_layout(files, **config).roots


def build_backend(kind, settings=""):
    return f'terraform {{\n  backend "{kind}" {{\n{settings}\n  }}\n}}\n'


def build_s3_backend(key):
    return build_backend("s3", f'bucket = "b"\nkey = "{key}"')


def build_remote_state(key, label="up", extra_arguments=""):
    """Return a `terraform_remote_state` block for an S3 state. `key` is an HCL expression."""
    return (
        f'data "terraform_remote_state" "{label}" {{\n  backend = "s3"\n'
        f'  config = {{ bucket = "b", key = {key} }}\n{extra_arguments}\n}}\n'
    )


def build_module_call(source, arguments="", name="m"):
    return f'module "{name}" {{\n  source = "{source}"\n{arguments}\n}}\n'


def format_diagnostics(problems):
    return "\n".join(map(str, problems))
