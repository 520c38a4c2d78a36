"""Callers that share one Predictor on the CPU; see predictor_callers.cc."""

import subprocess

from harness.bench import Bench

ROW = "Two callers of one Predictor"


def run(bench: Bench) -> None:
    if bench.on_gpu or not bench.wants(ROW):
        return
    columns = ("Workload", "One caller", "Two callers", "Ratio", "Target", "Met")
    bench.report.table("Embedding (calls a second)", columns)
    with bench.report.attempt(ROW):
        program = bench.runner.built_beside("bin/predictor_callers")
        one, two = map(float, subprocess.check_output([program]).split())
        bench.report.add(ROW, one, two, two / one, "1.8x", two >= 1.8 * one)
