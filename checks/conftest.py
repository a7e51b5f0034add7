import pytest

import binary
import oracle
from setting import DEVICE, SCENARIOS, SMALL


@pytest.fixture(scope="session")
def coevo(tmp_path_factory):
    """Runs one of the checks' scenarios into a fresh folder."""
    if not binary.BINARY.is_file():
        pytest.exit(binary.MISSING, returncode=pytest.ExitCode.USAGE_ERROR)

    def run(scenario, overrides=None):
        out = tmp_path_factory.mktemp(scenario) / "run"
        return binary.run(SCENARIOS / f"{scenario}.toml", out, DEVICE, overrides)

    return run


@pytest.fixture(scope="session")
def chat(coevo):
    """Step 1 is played by the base model, and step 3 by an adapter that has taken two steps."""
    return coevo("chat", {"train.steps": 3})


@pytest.fixture(scope="session")
def base():
    return oracle.load_model(SMALL)
