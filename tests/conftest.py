import os
import signal

import pytest
from hypothesis import HealthCheck, settings

# pocl sets these before it loads TensorFlow, but here a test's own `import keras` may come first.
os.environ.update(TF_ENABLE_ONEDNN_OPTS="1", TF_NUM_INTRAOP_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")

# A shell starts background jobs with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """The Docker and long fault suites run only when `-m` names them."""
    unasked = {name for name in ("docker", "chaos") if name not in config.option.markexpr}
    dropped = [item for item in items if any(map(item.get_closest_marker, unasked))]
    if dropped:
        config.hook.pytest_deselected(items=dropped)
        items[:] = [item for item in items if item not in dropped]


def pytest_runtest_setup(item):
    if item.get_closest_marker("fabric"):
        from pocl_network.fabric.programs import missing

        if missing():
            pytest.skip("Fabric's programs are missing: run `pocl network install`")
