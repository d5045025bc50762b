from typing import Annotated, Literal

import numpy as np
import pytest

from scanside import InputError
from scanside.errors import SetupError
from scanside.options import AnyCase, Numbers, Options
from scanside.serving.keys import api_key
from scanside.settings import settings


class Example(Options):
    max_power_ratio: float = 2
    mode: Annotated[Literal["volume", "slice"], AnyCase] = "volume"
    tsl_ms: Numbers = ()


@pytest.mark.parametrize(
    "typed",
    [
        "0,10,30",
        "0, 10, 30,",
        "0 10 30",
        "[0;10;30]",
        "0\r\n10\r\n30\r\n",
        "0\t10\t30",
        np.array([0, 10, 30]),
    ],
)
def test_a_list_as_people_type_it(typed):
    assert Example.parse({"tsl_ms": typed}).tsl_ms == (0, 10, 30)


@pytest.mark.parametrize("typed", ["0,5; 10; 30", "0,5 10 30", "0,5\n10,0\n30,0", "0,5, 10, 30", "0,05,0,6"])
def test_a_decimal_comma_is_never_read_as_a_separator(typed):
    with pytest.raises(InputError, match="decimal mark"):
        Example.parse({"tsl_ms": typed})


def test_choices_in_any_case_and_a_lifted_limit():
    options = Example.parse([("mode", " Slice"), ("max_power_ratio", "inf"), ("tsl_ms", "1 inf")])
    assert options.model_dump(mode="json") == {
        "max_power_ratio": "inf",
        "mode": "slice",
        "tsl_ms": [1, "inf"],
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("max_pwr_ratio", 1)], "Did you mean max_power_ratio"),
        ([("mode", "slice"), ("mode", "slice")], "mode: given more than once"),
        ([("max_power_ratio", "nan")], "max_power_ratio: is NaN"),
        ([("max_power_ratio", "1,5")], "max_power_ratio: is not a number.*decimal point"),
        ([("tsl_ms", "1,nan")], "tsl_ms: is NaN"),
        ([("mode", "slab")], "mode: Input should be 'volume' or 'slice'"),
    ],
)
def test_refusals_name_the_option(given, message):
    with pytest.raises(InputError, match=message):
        Example.parse(given)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("conjugate", "true", "did you mean SCANSIDE_CONJUGATE_WEIGHTS"),
        ("tls_certificate", "cert.pem", "did you mean SCANSIDE_TLS_CERT"),
        ("key", "sesame", "unknown setting"),
        ("device", "gpu", "auto, cpu, cuda"),
        ("memory_budget_bytes", "8Gi", "8GiB"),
        ("request_timeout_s", "15m", "seconds"),
        ("site", "{absent}.toml", "no file .*/{absent}.toml"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(site, name, value, message):
    site(**{name: value})
    with pytest.raises(SetupError, match=f"SCANSIDE_{name.upper()}: .*{message}"):
        settings()


def test_an_empty_key_is_not_taken_for_no_key(site):
    site(api_key="", threads="")
    assert settings().threads is None
    with pytest.raises(SetupError, match="not empty"):
        api_key("127.0.0.1")
