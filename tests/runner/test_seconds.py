"""Each unit's own time. The bounds are far apart, so that a busy machine cannot cross them."""

import pickle

from studyrunner.engine.worker.process import StudyProcesses
from studyrunner.study.bind import bind
from studyrunner.study.definition.load import load
from studyrunner.study.replication.job import Piece
from tests.runner import support


def test_a_unit_has_the_seconds_of_its_analysis_without_the_generator_or_an_import(tmp_path):
    path = support.write_simple(tmp_path, "import slow\ntime.sleep(0.1 * n)\nreturn fine(u)")
    support.edit(
        tmp_path / "toy.py", "    return rng.random()", "    time.sleep(0.8 * (n == 2))\n    return rng.random()"
    )
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(1.2)\n")
    processes = StudyProcesses(bind(load(path), print), None)
    try:
        pieces = [Piece(index, 1, 2, ("only",)) for index in (0, 1)]
        packet = pickle.loads(processes.compute(pickle.dumps((pieces, 60))))
    finally:
        processes.close()
    with_import, after_slow_generator = packet.blocks[0].seconds
    assert 0 <= with_import < 1.2
    assert 0.2 <= after_slow_generator < 1.0
