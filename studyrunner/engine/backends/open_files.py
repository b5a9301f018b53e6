"""Room among the coordinator's open files for those of its workers."""

import sys

FILES_EACH = 5  # a worker's two pipes, its marker and its crash report, and one more as its process is replaced
RESERVED = 64  # for the database, Dask and Python


def make_room(workers: int) -> int:
    """Raise this process's limit as far as these workers need, and return how many of them it then allows.

    The usual limit of 256 or 1,024 is a soft one, which any process may raise up to the hard one.
    """
    if sys.platform == "win32":
        return workers
    import resource

    ample = 2 * (RESERVED + FILES_EACH * workers)  # a program that calls us has files of its own
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = ample if hard == resource.RLIM_INFINITY else min(ample, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return min(workers, max(0, (allowed - RESERVED) // FILES_EACH))
