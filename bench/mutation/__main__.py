"""Usage: python -m bench.mutation [FILTER ...]

With filters, runs only the mutations whose file or test name contains one of them.
"""

import sys

from bench.mutation.runner import run_mutations

sys.exit(run_mutations(sys.argv[1:]))
