"""Commands as whole processes: beside an Rscript that does the same, and with no kernel compiled yet."""

from collections.abc import Iterator
from functools import partial

from benchmarks import r
from benchmarks.data import Case, Shape, simulated
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.timing import clock_seconds, command, new_folder, run

PRINT, WRITE = "print(value)", 'write.csv(value, "out.csv")'
# For each command: the model, its counterpart in R, and what the Rscript does with that call's value.
COMMANDS = {
    "fit": ("gdina", "classification", PRINT),
    "modelfit": ("gdina", "model_fit", PRINT),
    "qcheck": ("gdina", "qcheck", PRINT),
    "reduce": ("gdina", "reduce_items", PRINT),
    "itemfit --method em_pd": ("dina", "power_divergence", PRINT),
    "dif": ("dina", "dif", PRINT),
    "score": ("dina", "score", WRITE),
    "simulate": ("dina", "simulate", WRITE),
}
FIRST_RUNS = {"fit": 6, "fit --estimator mcmc": 20, "itemfit": 20, "dif": 20, "run quickstart": 20}  # limits, in s


def words(line: str, case: Case) -> list[str]:
    """A command line, completed for a data set."""
    responses, q = case.files
    name, *options = line.split()
    if name == "run":
        return command(name, *options, "--db", "first.db")
    if name == "simulate":
        persons, (items, attributes) = len(case.arrays[0]), case.arrays[1].shape
        return command(name, "-o", "example", "--persons", persons, "--items", items, "--attributes", attributes)
    if name == "score":
        saved = new_folder() / "fit.json"
        run([*words("fit", case), "--save", str(saved)])
        return command(name, responses, "--fit", saved, "-o", "out.csv")
    model = [] if name == "reduce" else ["--model", case.model]
    return command(name, responses, "--q", q, *model, *options, *(["--group", "group"] if name == "dif" else []))


def beside_rscript(line: str, case: Case) -> Result:
    _, counterpart, output = COMMANDS[line]
    return r.beside_script(clock_seconds(words(line, case)), counterpart, case, output)


def commands(settings: Settings) -> Iterator[Benchmark]:
    for size in [(1000, 30, 5)] if settings.short else [(1000, 30, 5), (10_000, 40, 6)]:
        cases = {model: simulated(Shape(model, *size), settings.seed) for model in ("dina", "gdina")}
        for line, (model, _, _) in COMMANDS.items():
            data = "{:,} × {} × {}".format(*size)
            yield Benchmark(f"`{line}`, `{model}`", data, partial(beside_rscript, line, cases[model]), 1)


def with_empty_cache(line: str) -> Result:
    taken = run(words(line, Case("sim_dif20", "dina")), environment={"NUMBA_CACHE_DIR": str(new_folder())}).seconds
    return Result(taken, "the limit", FIRST_RUNS[line])


def first(settings: Settings) -> Iterator[Benchmark]:
    for line in ["fit"] if settings.short else FIRST_RUNS:
        yield Benchmark(f"The first `{line}`", "", partial(with_empty_cache, line), 1)
