import os
from importlib.util import find_spec

import pytest
from support.instruction_sets import NOT_RUN_HERE
from support.processes import PACKAGED_MODELS, SHARED, has_simde

# What each marker needs. CI deselects the markers that a run was not set up for.
REQUIREMENTS = {
    "official": lambda: find_spec("ai_edge_litert"),
    "tensorflow": lambda: find_spec("tensorflow"),
    "clients": lambda: all(map(find_spec, ("basic_pitch", "openwakeword", "mediapipe"))),
    "dask": lambda: find_spec("distributed") and find_spec("joblib"),
    "fastapi": lambda: find_spec("fastapi"),
    "interop": lambda: find_spec("cv2") and find_spec("pandas"),
    "video": lambda: find_spec("av"),
    "second_runtime": lambda: os.environ.get("TFLITE_CY_SECOND_LIBRARY"),
    "arm_runtime": lambda: os.environ.get("TFLITE_CY_ARM_LIBRARY"),
    "simde": has_simde,
    "packaged_models": (PACKAGED_MODELS / "mediapipe").is_dir,
    "default_runtime": lambda: not os.environ.get("TFLITE_CY_LIBRARY"),
}


def pytest_collection_modifyitems(items):
    # Decided before any test runs, since compat.install() changes what can be imported.
    for name, is_met in REQUIREMENTS.items():
        if not is_met():
            for item in items:
                if item.get_closest_marker(name):
                    item.add_marker(pytest.mark.skip(reason=f"not set up for '{name}'"))


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if not (os.environ.get("TFLITE_CY_NO_SKIPS") and reporter):
        return
    if any(NOT_RUN_HERE not in str(skip.longrepr) for skip in reporter.stats.get("skipped", ())):
        reporter.write_line("\nTFLITE_CY_NO_SKIPS is set, and a test was skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def shared():
    """The folder of real public models and inputs."""
    if not (SHARED / "models").is_dir():
        pytest.skip("no real models: set TFLITE_CY_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def real_model(shared):
    """Gives a real model's path from its name."""
    return lambda name: shared / "models" / f"{name}.tflite"


@pytest.fixture(scope="session")
def second_library():
    return os.environ["TFLITE_CY_SECOND_LIBRARY"]


@pytest.fixture
def without_engine(monkeypatch):
    """As on a CPU for which it has no kernels, where single nodes get those of the optimizer."""
    monkeypatch.setattr("tflite_cy._optimize.pipeline.may_pay", lambda graph: False)
