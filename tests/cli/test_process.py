"""What only a real process shows: signals, pipes and terminals."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fastem

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")

# Stalls with the output half written, so that the signal's moment is certain.
STALLING = """
import time
from fastem._cli import main
from fastem._sources import output

def stall(*_):
    print("writing", flush=True)
    time.sleep(60)

output._conformed = stall
main()
"""


def start(*arguments, **streams):
    environment = os.environ | {"PYTHONPATH": str(Path(fastem.__file__).parents[1])}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **streams)


def test_sigterm_leaves_the_old_output_and_no_draft(model):
    Path("out.csv").write_text("old")
    with start("-c", STALLING, "predict", model, "trips.csv", "-o", "out.csv") as process:
        assert process.stdout.readline() == "writing\n"
        assert len(os.listdir()) == 4
        process.terminate()
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == [model, "out.csv", "trips.csv"]
    assert Path("out.csv").read_text() == "old"


def test_a_terminal_gets_a_bar_and_a_closed_pipe_loses_no_model(model):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    line = "-m fastem fit trips.csv --columns km,minutes -k 2 -o new.npz"
    shown = b""
    with start(*line.split(), stderr=terminal) as process, contextlib.suppress(OSError):
        os.close(terminal)
        process.stdout.close()
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"rows/s" in shown and b"Error" not in shown
    assert fastem.load("new.npz").n_components == 2
