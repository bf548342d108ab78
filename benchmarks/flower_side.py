"""Plain FedAvg on Flower's simulation engine. Runs in Flower's own virtual environment.

usage: flower_side.py DATA.npz MODEL.json CLIENTS SAMPLES ROUNDS
Each worker keeps one compiled model, which is the fastest way that Flower's users have.
"""

import json
import os
import sys
import time
import types
from pathlib import Path

os.environ.update(FLWR_TELEMETRY_ENABLED="0", RAY_USAGE_STATS_ENABLED="0", TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

DATA, ARCHITECTURE = sys.argv[1], Path(sys.argv[2]).read_text()
CLIENTS, SAMPLES, ROUNDS = map(int, sys.argv[3:])

client, server, round_ends = ClientApp(), ServerApp(), []


def make_model():
    import keras

    model = keras.models.model_from_json(ARCHITECTURE)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


@client.train()
def train(message, context):
    # The app is unpickled anew for each message, so only a module outlives it.
    worker = sys.modules.setdefault("benchmark_worker", types.ModuleType("benchmark_worker"))
    if not hasattr(worker, "model"):
        arrays = np.load(DATA)
        worker.model, worker.y = make_model(), arrays["y_train"]
        worker.x = arrays["x_train"][: CLIENTS * SAMPLES].astype("float32") / 255
    first = int(context.node_config["partition-id"]) * SAMPLES
    mine = slice(first, first + SAMPLES)
    worker.model.set_weights(message.content["arrays"].to_numpy_ndarrays())
    worker.model.fit(worker.x[mine], worker.y[mine], batch_size=32, verbose=0)
    content = RecordDict(
        {
            "arrays": ArrayRecord(worker.model.get_weights()),
            "metrics": MetricRecord({"num-examples": SAMPLES}),
        }
    )
    return Message(content, reply_to=message)


@server.main()
def serve(grid, context):
    FedAvg(fraction_evaluate=0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS).start(
        grid,
        ArrayRecord(make_model().get_weights()),
        ROUNDS,
        evaluate_fn=lambda *_: round_ends.append(time.perf_counter()),
    )


backend = {
    "client_resources": {"num_cpus": 1, "num_gpus": 0},
    "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "include_dashboard": False},
}
run_simulation(server, client, CLIENTS, backend_config=backend)
print(json.dumps({"rounds": [{"seconds": seconds} for seconds in np.diff(round_ends)]}))
