"""The GIL, threads that share an object, Ctrl-C, fork, and the end of the process."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import doppio
import numpy as np
import pytest
from numpy.testing import assert_array_equal

ENDLESS = """op {
  type: "While" input: "go" arg { name: "loop_net" n { op { type: "Sin" input: "x" output: "x" } } }
}"""


def straight(length=3000):
    net = doppio.Net()
    net.Sin("x", outputs="x")
    return doppio.Net("straight", net.operators * length)


@contextlib.contextmanager
def ctrl_c_after(action):
    """The action runs on another thread, which it can do only if the main one frees the GIL."""

    def interrupt():
        try:
            action()
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            done = pool.submit(lambda: (time.sleep(0.3), interrupt()))
            yield
        done.result()


def test_ctrl_c_stops_a_loop_and_the_runner_still_works(device):
    workspace = doppio.Workspace(go=True, x=1.0)
    runner = doppio.Runner(doppio.Net.parse(ENDLESS), device=device)
    with ctrl_c_after(lambda: None):
        runner.run(workspace)
    workspace["go"] = False
    runner.run(workspace)


def test_a_second_ctrl_c_stops_a_plan_inside_its_iteration():
    def press_once():
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(1)

    with ctrl_c_after(press_once):
        doppio.Plan(doppio.Net.parse(ENDLESS)).run(doppio.Workspace(go=True, x=1.0))


def test_ctrl_c_stops_a_long_straight_net():
    predictor = doppio.Predictor(straight(), optimize=False, threads=1)
    x = np.ones(1 << 23)  # The whole net would take minutes.
    start = time.thread_time()
    with ctrl_c_after(lambda: None):
        predictor(x=x)
    assert time.thread_time() - start < 5
    assert float(predictor(x=0.0)["x"]) == 0


def test_what_a_run_is_using_is_refused_to_other_threads():
    parent = doppio.Workspace(go=True, x=1.0)
    workspace = parent.child()
    runner = doppio.Runner(doppio.Net.parse(ENDLESS))

    def meddle():
        for use in (
            lambda: workspace["x"],
            lambda: workspace.update(x=2.0),
            lambda: workspace.child()["x"],
            lambda: parent.update(x=2.0),
            lambda: doppio.Predictor(straight(1), workspace),
            lambda: runner.run(doppio.Workspace()),
        ):
            with pytest.raises(doppio.Error, match="is in use"):
                use()
        assert float(parent["x"]) == 1
        doppio.Runner(straight(1)).run(parent.child())

    with ctrl_c_after(meddle):
        runner.run(workspace)


def test_threads_share_a_predictor(unary, device):
    negative = unary("Negative", device=device, threads=1)
    start = threading.Barrier(6)

    def call(n):
        start.wait()
        for size in range(300):
            x = np.full(size % 7, n + size)
            assert_array_equal(negative(x=x)["y"], -x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(6)))


def test_the_process_ends_cleanly_while_daemon_threads_run(script):
    code = f"""
        import threading, time, doppio, numpy as np
        @doppio.pointwise
        def Minus(x):
            return -x
        net = doppio.Net()
        net.Minus("x")
        short, endless = doppio.Predictor(net), doppio.Predictor(doppio.Net.parse({ENDLESS!r}))
        def repeat():
            while True:
                short(x=np.ones(3))
        for work in (repeat, repeat, lambda: endless(go=True, x=np.ones(3))):
            threading.Thread(target=work, daemon=True).start()
        kept = short(x=np.ones(3)), doppio.Workspace(x=np.ones(3))
        time.sleep(0.2)
    """
    script(code)


def test_a_forked_child_can_use_threads(script):
    code = """
        import os, signal, warnings, doppio, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        net = doppio.Net()
        net.Exp("x", outputs="y")
        exp, x = doppio.Predictor(net, threads=2), np.zeros(1 << 22)
        exp(x=x)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int(exp(x=x)["y"].numpy().sum() != x.size))
        print(os.wait()[1], exp(x=x)["y"].numpy().sum() == x.size)
    """
    assert script(code) == "0 True\n"
