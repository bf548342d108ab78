"""A 500 MB model through a round of real services, and each one's peak memory.

usage: large_model.py [KEY=VALUE]...
Four miners all win, under FedAvg, and each KEY=VALUE changes the task. It needs Linux, about 16 GB
of memory and as much disk.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

POCL = [sys.executable, "-m", "pocl"]
MODEL = """
import keras
dense = [keras.layers.Dense(4096, activation="relu") for _ in range(8)]
last = [keras.layers.Dense(1750, activation="relu"), keras.layers.Dense(10)]
keras.Sequential([keras.Input((64,)), *dense, *last]).save("large.keras")
"""
TASK = """
task: {model: large.keras, rounds: 1, optimizer: sgd, test_records: 8}
data: {source: digits, samples: 32}
"""


def pocl(*words: str) -> str:
    return subprocess.run([*POCL, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def peak(pid: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["POCL_HOME"] = str(Path(folder, "home"))
    subprocess.run([sys.executable, "-c", MODEL], check=True, capture_output=True)
    Path("task.yaml").write_text(TASK)
    size = Path("large.keras").stat().st_size
    settings = ["--set", "first_task=false", "--set", "winners=4"]
    try:
        pocl("network", "up", "--ledger", "embedded", "--port", "0", *settings)
        pocl("task", "submit", "task.yaml", *(f"--set={pair}" for pair in sys.argv[1:]))
        began = time.perf_counter()
        (track,) = json.loads(pocl("round", "start", "--wait", "--json"))["tracks"]
        seconds = time.perf_counter() - began
        print(f"{size / 1e6:.0f} MB, {len(track['winners'])} winners, {seconds:.0f} s")
        for node in json.loads(pocl("network", "status", "--json")):
            most = peak(node["pid"])
            print(f"{node['name']}: {most / 1e6:.0f} MB at most, {most / size:.1f}× the model")
    finally:
        pocl("network", "down")
