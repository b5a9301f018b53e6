"""Kernels run whatever state their cache on disk is in, and a sound cache spares the compiler."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's limits and paths")]

SCRIPT = """\
from studyrunner.cdm._kernels.compiler import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), double(0.25), "compiled", double.stats.cache_misses.total())
"""
RIGHT = "42 0.5 compiled {}\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(environment=None, **options):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | (environment or {})
        command = [sys.executable, tmp_path / "script.py"]
        done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120, **options)
        return done.stdout + done.stderr

    return run


def test_a_damaged_cache_is_compiled_again_and_then_serves(run, tmp_path):
    assert run() == RIGHT.format(2)
    cut, flipped = (tmp_path / "cache").rglob("*double*")
    cut.write_bytes(b"")
    content = bytearray(flipped.read_bytes())
    content[content.index(b"\x7fELF" if sys.platform == "linux" else b"double") + 70] ^= 0xFF
    flipped.write_bytes(content)
    assert [run(), run()] == [RIGHT.format(2), RIGHT.format(0)]


def test_a_full_cache_is_done_without(run, tmp_path):
    import resource

    assert run(
        {"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    ) == RIGHT.format(2)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_kernels_run_where_no_folder_can_be_written(run, tmp_path):
    """A file stands where each folder would be made, which stops even an administrator."""
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    assert run(dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))) == RIGHT.format(2)


RENAMED = """\
from numba.core import caching
load = caching.Cache._load_overload
del caching.Cache._load_overload
caching.Cache.load_overload = lambda self, sig, context: context.refresh() or load(self, sig, context)
"""


def test_numbas_own_cache_serves_when_it_has_renamed_its_internals(run, tmp_path):
    (tmp_path / "script.py").write_text(RENAMED + SCRIPT)
    assert [run(), run()] == [RIGHT.format(2), RIGHT.format(0)]
    assert list((tmp_path / "cache").rglob("*.nbi"))  # Numba's own index, which our cache does not have
