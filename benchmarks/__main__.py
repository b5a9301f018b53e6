"""`python -m benchmarks [MODULE]...` prints a Markdown table for each benchmark, by default for all."""

import importlib
import os
import pkgutil
import shutil
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # before NumPy loads
    from benchmarks.harness import DATA, RSCRIPT
    from benchmarks.tables import table

    if not DATA.exists():
        sys.exit("Skipped: the benchmarks read ../shared/data, which is absent.")
    if not shutil.which(RSCRIPT):
        sys.exit("The benchmarks need R with CDM and SimDesign. Put Rscript on the PATH, or name it in RSCRIPT.")
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    for name in sys.argv[1:] or [name for name in names if name.startswith("bench_")]:
        print(f"\n### {name}\n", flush=True)
        print(*table(list(importlib.import_module(f"benchmarks.{name}").measure())), sep="\n", flush=True)
