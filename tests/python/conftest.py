import signal
import subprocess
import sys
import textwrap

import doppio
import pytest

# A process that was started in the background ignores Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if why := doppio.why_unavailable(request.param):
        pytest.skip(why)
    return request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def unary():
    """Makes a Predictor of y = Type(x)."""

    def make(operator_type="Copy", **options):
        net = doppio.Net()
        net.output(net.op(operator_type, net.input("x"), outputs="y"))
        return doppio.Predictor(net, **options)

    return make


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, which must end well and quietly."""

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, timeout=200)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
