"""Times discovery on a generated monorepo, or on checkouts: python -m bench.bot.core.discovery [DIRECTORY ...]

Each case has its own process, so that "first" has nothing cached. "Next" is the same tree with one file edited.
"""

import gc
import hashlib
import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping

from bot.core.config.model import Config
from bot.core.roots.discovery import rediscover_roots
from bot.core.roots.selection import select_roots
from bot.runner.git.working_tree import DirectoryTree


class MemoryTree:
    def __init__(self, contents: Mapping[str, bytes], links: Mapping[str, str]) -> None:
        self.contents, self.links = contents, links
        self.files = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}

    def read_file(self, path: str) -> bytes:
        return self.contents[path]


def generate_resources(owner: str, resource_count: int) -> str:
    return "".join(
        f'# Queue {index} of {owner}\nresource "aws_sqs_queue" "q{index}" {{\n  name = "${{var.env}}-{owner}-{index}"\n'
        f'  delay_seconds = var.env == "prod" ? {index} : 0\n  tags = merge(local.tags, {{ Name = "{owner}" }})\n}}\n'
        for index in range(resource_count)
    )


def generate_tree(root_count: int) -> MemoryTree:
    """Generate `root_count` roots and one module for every five roots, each with five distinct files."""
    files = {}
    for index in range(root_count // 5):
        for part in ("main", "network", "alarms", "iam"):
            files[f"modules/m{index}/{part}.tf"] = generate_resources(f"m{index}{part}", 10)
        files[f"modules/m{index}/variables.tf"] = (
            f'variable "env" {{}}\nlocals {{\n  tags = jsondecode(file("${{path.module}}/tags{index}.json"))\n}}\n'
        )
    for index in range(root_count):
        root_directory = f"live/team{index % 20}/r{index}"
        files[f"{root_directory}/backend.tf"] = (
            f'terraform {{\n  backend "s3" {{\n    bucket = "states"\n    key = "prod/r{index}"\n  }}\n}}\n'
        )
        files[f"{root_directory}/variables.tf"] = (
            f'variable "env" {{\n  default = "prod"\n  description = "r{index}"\n}}\n'
        )
        files[f"{root_directory}/main.tf"] = generate_resources(f"r{index}", 20)
        files[f"{root_directory}/modules.tf"] = (
            f'module "m{index}" {{\n  source = "../../../modules/m{index // 5}"\n  env = var.env\n}}\n'
        )
        files[f"{root_directory}/data.tf"] = (
            f'locals {{\n  tags = {{ Root = "r{index}" }}\n  key = "${{var.env}}/r{index // 2}"\n}}\n'
            'data "terraform_remote_state" "up" {\n  backend = "s3"\n'
            '  config = { bucket = "states", key = local.key }\n}\n'
        )
    return MemoryTree({path: text.encode() for path, text in files.items()}, {})


def time_call[T](function: Callable[[], T]) -> tuple[T, str]:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    return result, f"{time.perf_counter() - wall_start:.2f} ({time.process_time() - cpu_start:.2f})"


def measure_case(case: int | str) -> None:
    gc.set_threshold(20_000)  # As the server does.
    if isinstance(case, int):
        tree = generate_tree(case)
    else:
        directory_tree = DirectoryTree(case)
        tree = MemoryTree({path: directory_tree.read_file(path) for path in directory_tree.files}, directory_tree.links)
    code_paths = [path for path in tree.files if path.endswith((".tf", ".hcl")) and path not in tree.links]
    if not code_paths:
        sys.exit(f"{case} holds no HCL.")
    edited_tree = MemoryTree(
        {**tree.contents, code_paths[-1]: tree.contents[code_paths[-1]] + b"\n# edited\n"}, tree.links
    )
    (before, scan_cache), first_duration = time_call(lambda: rediscover_roots(tree, Config(), None))
    (after, _), next_duration = time_call(lambda: rediscover_roots(edited_tree, Config(), scan_cache))
    _, select_duration = time_call(lambda: select_roots(before, after, [code_paths[-1]]))
    megabytes = sum(len(tree.contents[path]) for path in code_paths) / 1e6
    edge_count = sum(len(root.upstreams) for root in after.roots.values())
    name = "generated" if isinstance(case, int) else case
    print(
        f"| {name} | {len(code_paths)} | {megabytes:.1f} | {len(after.roots)} | {edge_count} "
        f"| {first_duration} | {next_duration} | {select_duration} |"
    )


if __name__ == "__main__":
    print("Seconds of wall clock (and of CPU)")
    print(
        "| Input | Files | MB | Roots | Edges | First | Next | Select |\n|---|---|---|---|---|---|---|---|", flush=True
    )
    for case in sys.argv[1:] or (200, 2000):
        process = multiprocessing.Process(target=measure_case, args=(case,))
        process.start()
        process.join()
