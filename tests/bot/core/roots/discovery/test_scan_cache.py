"""A scan cache speeds up discovery of the next tree and never changes the result."""

import random

import pytest

from bot.core.config.model import Config
from bot.core.roots.discovery import discover_roots, path_resolver, rediscover_roots, scan_cache
from tests.support.builders.tree_builder import (
    MemoryTree,
    Symlink,
    build_backend,
    build_module_call,
    build_remote_state,
    build_s3_backend,
)

UNIT = 'include "root" { path = find_in_parent_folders("root.hcl") }\nterraform { source = "../../m//one" }\n'
STATE = 'remote_state {\n backend = "s3"\n config = { bucket = "b", key = "%s/${path_relative_to_include()}" }\n}'
FILE_VARIANTS = {
    "a/main.tf": [
        build_s3_backend("a"),
        build_s3_backend("a") + build_module_call("../m/one"),
        build_s3_backend("b"),
        "locals {}",
        "resource {{{",
    ],
    "a/more.tf": [
        build_remote_state('"b"'),
        build_remote_state('file("../data/key")'),
        build_remote_state("var.key") + 'variable "key" {}',
    ],
    "a/x.auto.tfvars": ['key = "b"', 'key = "c"'],
    "a/a_override.tf": [build_s3_backend("moved")],
    "b/main.tf": [
        build_s3_backend("b"),
        build_s3_backend("b") + build_remote_state('"a"'),
        build_s3_backend("b") + build_module_call("../a"),
        build_s3_backend("b") + build_module_call("../m/two"),
    ],
    "b/files.tf": ['locals { a = fileset("../data", "**/*.json") }', 'locals { a = file("../data/k${var.x}") }'],
    "b/linked.tf": [Symlink("../m/two/main.tf"), Symlink("../nowhere")],
    "c/main.tf": [build_backend("s3"), build_backend("s3") + build_module_call("../m/one")],
    "c/c.backend": ['bucket = "b"\nkey = "c"', 'bucket = "b"\nkey = "a"'],
    "m/one/main.tf": ["locals {}", build_module_call("../two"), build_remote_state('"b"')],
    "m/two/main.tf": ["locals {}", 'locals { a = file("${path.module}/text") }', build_s3_backend("two")],
    "m/two/text": ["1", "2"],
    "data/key": ["b", "c"],
    "data/deep/one.json": ["{}", "[]"],
    ".terraform-version": ["1.9.0", "1.10.0"],
    "a/.opentofu-version": ["1.8.0"],
    "root.hcl": [STATE % "top"],
    "live/root.hcl": [STATE % "one", STATE % "two"],
    "live/x/terragrunt.hcl": [UNIT, UNIT + 'dependency "y" { config_path = "../y" }'],
    "live/y/terragrunt.hcl": [UNIT, UNIT + 'locals { a = read_terragrunt_config("../x") }'],
}
CONFIGS = [
    Config.model_validate(document)
    for document in (
        {},
        {"exclude": ["b"]},
        {"roots": [{"dir": "c", "backend_config": ["c.backend"], "watch": ["../data/**"], "depends_on": ["a"]}]},
    )
]


@pytest.mark.parametrize("seed", range(3))
def test_cached_discovery_equals_uncached_after_random_edits(seed):
    rng, cache, config = random.Random(seed), None, CONFIGS[seed % len(CONFIGS)]
    files = {path: rng.choice(texts) for path, texts in FILE_VARIANTS.items()}
    for _ in range(120):
        for path in rng.sample(list(FILE_VARIANTS), rng.choice([1, 1, 3])):
            files[path] = rng.choice([*FILE_VARIANTS[path], None])
        config = rng.choice(CONFIGS) if rng.random() < 0.05 else config
        tree = MemoryTree({path: text for path, text in files.items() if text is not None})
        layout, cache = rediscover_roots(tree, config, cache)
        assert layout == discover_roots(tree, config)


def test_only_invalidated_directories_are_rescanned(monkeypatch):
    files = {
        f"r{index}/main.tf": build_s3_backend(index) + build_module_call("../m") * (index < 2) for index in range(5)
    }
    _, cache = rediscover_roots(MemoryTree(files | {"m/main.tf": ""}), Config(), None)
    scanned_directories, original_function = [], scan_cache._list_called_modules
    monkeypatch.setattr(
        scan_cache,
        "_list_called_modules",
        lambda *args: scanned_directories.append(args[1]) or original_function(*args),
    )
    rediscover_roots(MemoryTree(files | {"m/main.tf": "locals {}", "r4/new.tf": ""}), Config(), cache)
    assert scanned_directories == ["m", "r0", "r1", "r4"]


def test_cached_usage_does_not_count_toward_size_limit(monkeypatch):
    monkeypatch.setattr(path_resolver, "MAX_CODE_BYTES", 3 * len(build_s3_backend("a1")))
    cache = None
    for index in range(6):
        tree = MemoryTree({f"{name}/main.tf": build_s3_backend(f"{name}{index}") for name in "ab"})
        layout, cache = rediscover_roots(tree, Config(), cache)
        assert [root.problems for root in layout.roots.values()] == [(), ()]
