import numpy as np
import pytest

from scanside.errors import InputError
from scanside.t1rho.models import MODELS
from scanside.t1rho.options import T1rhoOptions
from tests.t1rho.studies import fitted

GOOD = {"images": np.exp(-np.arange(4.0)) * np.ones((80, 60, 1)), "tsl_ms": [1, 10, 30, 60]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.ones((5, 4))}, "images: has shape"),
        ({"images": np.ones((0, 5, 4))}, "images: has shape"),
        ({"images": np.ones((5, 5, 4), bool)}, "images: holds bool"),
        ({"tsl_ms": [1, 10, 30]}, "tsl_ms: has 3 times"),
        ({"tsl_ms": [0.001, 0.01, 0.03, 0.06]}, "tsl_ms: .* look like seconds"),
        ({"tsl_ms": [-1, 10, 30, 60]}, "tsl_ms: must be"),
        ({"tsl_ms": [np.nan, 10, 30, 60]}, "tsl_ms: must be"),
        ({"tsl_ms": [1, 1, 30, 30], "model": "stretched"}, "tsl_ms: has 2 distinct"),
        ({"images": np.ones((2, 2, 65)), "tsl_ms": range(65)}, "tsl_ms: .* at most 64"),
        ({"skip": "first", "model": "biexp"}, "tsl_ms: has 3 distinct"),
        ({"skip": 11}, "skip: no image is at 11"),
        ({"skip": "1,10,30,60"}, "skip: drops every"),
        ({"mask": np.zeros((80, 60))}, "mask: is empty"),
        ({"mask": np.full((80, 60), np.nan)}, "mask: is empty"),
        ({"mask": np.ones((60, 80))}, "mask: has shape"),
        ({"labels": np.full((80, 60), 1.5)}, "labels: must be whole"),
        ({"labels": np.full((80, 60), np.inf)}, "labels: must be whole"),
        ({"labels": np.full((80, 60), -1)}, "labels: must be whole"),
        ({"labels": np.zeros((80, 60))}, "labels: is empty"),
        ({"labels": np.arange(4800).reshape(80, 60)}, "labels: has 4799 regions"),
        ({"images": GOOD["images"] * 1j, "noise": "rician"}, "noise: only magnitude images"),
        ({"model": "biexp", "method": "rnls"}, "noise_sigma: method=rnls needs"),
        ({"model": "biexp", "noise": "rician"}, "noise_sigma: noise=rician needs"),
        ({"noise": "rician", "method": "dl"}, "noise: the network alone"),
        ({"model": "auto", "method": "dl"}, "model: auto compares"),
        ({"spatial_weight": 2}, "spatial_weight: only method=rnls"),
        ({"noise_sigma": 0}, "noise_sigma: "),
        ({"valid_ms": "100:0"}, "valid_ms: 100:0 holds no value"),
        ({"bounds": "beta=0.3:1"}, "bounds: model=mono has no bound on 'beta'"),
        ({"bounds": "t1rho_ms=0:300"}, "bounds: t1rho_ms is out of range"),
        ({"bounds": "t1rho_ms=1:nan"}, "bounds: "),
        ({"bounds": "t1rho_ms=1,5:300"}, "bounds: '5:300' is not a bound"),
        ({"bounds": "t1rho_ms=1:30,t1rho_ms=1:40"}, "bounds: names 't1rho_ms' twice"),
        ({"bounds": "short_ms=1:20,long_ms=10:99", "model": "biexp"}, "bounds: short_ms and long_ms overlap"),
    ],
)
def test_bad_input_names_its_field_and_cause(change, message):
    with pytest.raises(InputError, match=f"^{message}"):
        fitted(**GOOD | change)


@pytest.mark.parametrize("text", ["t1rho_ms=2:300,beta=0.3:1", " T1rho_ms = 2 : 300; beta=.3:1,"])
def test_bounds_parse_as_people_type_them(text):
    options = T1rhoOptions.parse({"model": "stretched", "bounds": text})
    assert options.bounds_for(MODELS["stretched"]) == {"t1rho_ms": (2, 300), "beta": (0.3, 1)}
    assert T1rhoOptions.parse(options.model_dump(mode="json")) == options


def test_a_default_bound_gives_way_to_the_other_components():
    options = T1rhoOptions.parse({"model": "biexp", "bounds": {"short_ms": (1, 12)}})
    assert options.bounds_for(MODELS["biexp"])["long_ms"] == (12, 3000)


def test_a_single_slice_takes_a_mask_with_or_without_its_third_axis():
    assert fitted(**GOOD, mask=np.ones((80, 60, 1))).maps["status"].shape == (80, 60)
    images = GOOD["images"][:, :, None]
    assert fitted(images, GOOD["tsl_ms"], mask=np.ones((80, 60))).maps["status"].shape == (80, 60, 1)
