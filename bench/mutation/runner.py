"""Applies each mutation in mutations.toml to a copy of the checkout, and expects its test to fail."""

import collections
import importlib.util
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import Phase, settings

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
# Imported once by the fork server. Never list a project module: mutations would have no effect on it.
PRELOADED_LIBRARIES = [
    "aiohttp.test_utils",
    "alembic.command",
    "dbos",
    "gitlab",
    "hypothesis",
    "pydantic",
    "pytest",
    "structlog",
]


class Mutation(NamedTuple):
    file: str
    promise: int
    original: str
    replacement: str
    test: str
    """A prefix of the test's name without `test_`, followed by the case in brackets if the test is parametrized."""


def load_mutations() -> list[Mutation]:
    table = tomllib.loads((PROJECT_DIRECTORY / "bench/mutation/mutations.toml").read_text())
    return [Mutation(file, *row) for file, rows in table.items() for row in rows]


def index_test_functions() -> dict[str, str]:
    """Return the file of each test function, by function name."""
    return {
        name: str(path.relative_to(PROJECT_DIRECTORY))
        for path in (PROJECT_DIRECTORY / "tests").rglob("test_*.py")
        for name in re.findall(r"def (test_\w+)\(", path.read_text())
    }


def resolve_test(test_prefix: str, files_by_test: Mapping[str, str]) -> tuple[str, str]:
    """Return the file and the full name, with its case, of the one test that matches `test_prefix`."""
    name_prefix, bracket, case = f"test_{test_prefix}".partition("[")
    names = (
        [name_prefix]
        if name_prefix in files_by_test
        else [name for name in files_by_test if name.startswith(name_prefix)]
    )
    if len(names) != 1:
        raise LookupError(f"The test prefix {test_prefix!r} matches {len(names)} tests, expected 1.")
    return files_by_test[names[0]], names[0] + bracket + case


class ResultCollector:
    """A pytest plugin that selects only the tests in `names`, and records their results."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = set(names)
        self.passed: set[str] = set()
        self.failures: list[str] = []

    def pytest_sessionstart(self) -> None:
        # Skip shrinking: any failing example is sufficient, and shrinking can take minutes.
        settings.register_profile("unshrunk", settings.default, phases=[Phase.explicit, Phase.generate])
        settings.load_profile("unshrunk")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self._match_names(item.name)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failures.append(next(iter(re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)), "failed"))
        elif report.when == "call":
            self.passed |= self._match_names(report.nodeid.partition("::")[2])

    def _match_names(self, test_name: str) -> set[str]:
        """Return the `names` that select `test_name`. A name without a case selects every case."""
        qualified_name, bracket, case = test_name.partition("[")
        function_name = qualified_name.rpartition("::")[2]
        return self.names & {function_name, function_name + bracket + case}


def _run_pytest(checkout_copy: Path, tests: Sequence[tuple[str, str]]) -> ResultCollector:
    os.chdir(checkout_copy)
    sys.path.insert(0, str(checkout_copy))
    os.environ["PYTHONPATH"] = str(checkout_copy)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    collector = ResultCollector([name for _, name in tests])
    pytest.main(["-x", "--tb=short", "-p", "no:cacheprovider", *sorted({file for file, _ in tests})], [collector])
    return collector


def run_tests(checkout_copy: Path, tests: Sequence[tuple[str, str]]) -> ResultCollector:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_LIBRARIES)
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(_run_pytest, checkout_copy, tests).result()


def write_source_file(path: Path, text: str) -> None:
    path.write_text(text)
    # Python validates bytecode by source size and modification second, which a mutation may leave unchanged.
    Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def run_mutation(mutation: Mutation, checkout_copy: Path, test: tuple[str, str]) -> str | None:
    """Run `test` with `mutation` applied, and return its failure message, or None if it passed."""
    path = checkout_copy / mutation.file
    text = path.read_text()
    write_source_file(path, text.replace(mutation.original, mutation.replacement))
    try:
        return next(iter(run_tests(checkout_copy, [test]).failures), None)
    finally:
        write_source_file(path, text)


def run_mutations(filters: Sequence[str]) -> int:
    mutations = [
        mutation
        for mutation in load_mutations()
        if not filters or any(substring in mutation.file + mutation.test for substring in filters)
    ]
    files_by_test = index_test_functions()
    tests = {mutation.test: resolve_test(mutation.test, files_by_test) for mutation in mutations}
    total_counts = collections.Counter(mutation.promise for mutation in mutations)
    caught_counts = collections.Counter[int]()
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkout_copy = Path(
            shutil.copytree(PROJECT_DIRECTORY, Path(temporary_directory, "copy"), ignore=shutil.ignore_patterns(".*"))
        )
        baseline = run_tests(checkout_copy, list(tests.values()))
        if baseline.failures or baseline.passed != baseline.names:
            print(
                "These tests do not pass without mutations:",
                *baseline.failures,
                *baseline.names - baseline.passed,
                sep="\n",
            )
            return 1
        for mutation in mutations:
            failure = run_mutation(mutation, checkout_copy, tests[mutation.test])
            caught_counts[mutation.promise] += failure is not None
            outcome = f"caught: {failure[:90]}" if failure else f"SURVIVED {mutation.test}"
            print(f"{mutation.file}: {mutation.original.strip()[:50]!r} {outcome}", flush=True)
    for promise in sorted(total_counts):
        print(f"Promise {promise}: {caught_counts[promise]}/{total_counts[promise]}")
    print(f"Caught {caught_counts.total()}/{total_counts.total()}")
    return int(caught_counts.total() < total_counts.total())
