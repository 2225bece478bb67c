import threading

from jctr._util import console, progress


def test_a_long_phase_says_how_far_it_is_and_a_short_or_quiet_one_says_nothing(monkeypatch):
    lines, said = [], threading.Event()
    monkeypatch.setattr(progress, "note", lambda text: lines.append(text) or said.set())
    with progress.phase("Short"):
        pass
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0.01)
    with console.verbosity(False), progress.phase("Quiet"):
        said.wait(0.1)
    assert lines == []
    with progress.counting("Reading", 3000) as counted, progress.phase("Within"):
        assert next(counted("ab", [1000, 2000])) == "a"
        while "1,000" not in "".join(lines):
            said.wait()
    assert lines[-1] == "Reading: 1,000 of 3,000 rows"
