import pytest

from covey.simulators.guard import build_model


@pytest.fixture
def build(tmp_path):
    """Builds models that keep failed runs in tmp_path/failures, and closes them afterwards."""
    built = []

    def build(experiment, **options):
        built.append(build_model(experiment, tmp_path / "failures", **options))
        return built[-1]

    yield build
    for model in built:
        model.close()
