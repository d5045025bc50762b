"""The start network as the fit runs it, against ONNX Runtime on the graph that training exported."""

import numpy as np
import pytest

from scanside.t1rho.models import TRAINED_MODELS
from scanside.t1rho.network import LAYER_INPUTS, describe_protocol, parameter_bounds, starter


@pytest.mark.parametrize("images", [4, 6, 23])
@pytest.mark.parametrize("model", TRAINED_MODELS.values(), ids=TRAINED_MODELS)
def test_the_program_gives_the_exported_graphs_answers(model, images):
    rng, tsl_ms = np.random.default_rng(images), np.geomspace(0.5, 70, images)
    signals = np.exp(-tsl_ms[:, None] / rng.uniform(2, 200, 96)) + rng.normal(0, 0.05, (images, 96))
    signals = signals.astype(np.float32)
    start = starter(model, tsl_ms, model.default_bounds)
    features = describe_protocol(model, tsl_ms, *parameter_bounds(model, model.default_bounds))
    layers = dict(zip(LAYER_INPUTS, start.network.run("layers", **features._asdict()), strict=True))
    np.testing.assert_allclose(
        start(signals), start.network.run("voxels", signals=signals, **layers)[0], atol=2e-5
    )
