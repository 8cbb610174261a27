"""bench/mutation/mutations.toml must match the source text and the test names that it quotes."""

import ast

from bench.mutation.runner import PROJECT_DIRECTORY, index_test_functions, load_mutations, resolve_test


def test_each_mutation_matches_its_file_once_and_names_one_test():
    files_by_test = index_test_functions()
    for mutation in load_mutations():
        text = (PROJECT_DIRECTORY / mutation.file).read_text()
        assert text.count(mutation.original) == 1, f"Update bench/mutation/mutations.toml: {mutation}"
        ast.parse(text.replace(mutation.original, mutation.replacement))
        resolve_test(mutation.test, files_by_test)
