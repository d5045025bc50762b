"""The MRD server."""

import json
import socket
import struct
from pathlib import Path

import ismrmrd
import numpy as np
import pytest

import scanside
from scanside.gateways.mrd.messages import Text
from scanside.gateways.mrd.requests import Request
from tests.formats import scans
from tests.gateways.mrd_client import exchange, header, images_of, map_named
from tests.servers import free_port

STACK, _ = scans.decays()
DESCRIPTOR = json.loads((Path(__file__).parents[2] / "deploy/openrecon/descriptor.json").read_text())


def config(end="", **parameters):
    return ismrmrd.ConfigText(json.dumps({"parameters": {"tsl_ms": "1, 10, 30, 60"} | parameters}) + end)


@pytest.fixture
def mrd(serving, tmp_path):
    port = free_port()
    (tmp_path / "site.toml").write_text(f"[mrd]\nport = {port}\noptions = {{ uncertainty = true }}")
    with serving(tmp_path / "site.toml", max_upload_bytes="1MiB", stall_timeout_s=2):
        yield port


def test_the_maps_are_those_of_the_python_door(mrd):
    direct = scanside.fit_t1rho(STACK, scans.TSL_MS, uncertainty=True)
    volumes = [ismrmrd.Image.from_array(volume, contrast=n) for n, volume in enumerate(STACK.T)]
    halved = images_of(STACK * 2)
    for image in halved:
        image.meta = {"RescaleSlope": 0.5}
    streams = [
        [config(), header(5), *images_of(STACK)[::-1]],
        [ismrmrd.ConfigFile("t1rho"), header(5, "\0\0"), str(config("\0")), *images_of(STACK, "set")],
        [
            config("\0"),
            *images_of(STACK.astype(np.float32)),
            *images_of(STACK, image_type=ismrmrd.IMTYPE_PHASE),
        ],
        [config(), "Scanning", *volumes],
        [config(), *halved],
    ]
    for messages in streams:
        images, texts = exchange(mrd, messages)
        assert texts == [f"WARNING {warning}" for warning in direct.warnings]
        for name, values in direct.maps.items():
            np.testing.assert_array_equal(map_named(images, name), values)
    assert [tuple(image.position) for image in images[:5]] == [(5, -7, 4 * z) for z in range(5)]


def test_errors_come_as_text_and_nothing_is_fitted(mrd):
    whole = images_of(STACK)
    huge = ismrmrd.ImageHeader(data_type=5, channels=1, matrix_size=(60000, 60000, 100))
    cases = {
        "Did you mean model": [config(modle="mono"), *whole],
        "times of the 4 images are unknown": whole,
        "has 4 times": [config(), *whole[:15]],
        "is missing contrast 3": [config(), *whole[:-1]],
        "a slice is missing, or the 4": [config(), header(5), *(i for i in whole if i.slice != 4)],
        "a slice is missing": [config(), *(image for image in whole if image.slice != 2)],
        "comes twice": [config(), *whole, whole[0].from_bytes(whole[0].to_bytes())],
        "mixed geometry": [config(), *whole[:15], *images_of(STACK, read_dir=(0, 1, 0))[15:]],
        "images: is missing": [config()],
        "not valid JSON": [ismrmrd.ConfigText("{tsl")],
        "raw k-space": [config(), ismrmrd.Acquisition.from_array(np.ones((2, 8), np.complex64))],
        "larger than the limit": [struct.pack("<H", 1022) + bytes(huge) + bytes(8)],
        "SCANSIDE_MAX_UPLOAD_BYTES": [config(), *images_of(np.ones((512, 512, 4, 4), np.float32))],
    }
    for words, messages in cases.items():
        images, (text,) = exchange(mrd, messages)
        assert not images and text.startswith("ERROR ") and words in text, text


def test_a_stalled_stream_is_told_so(mrd):
    with socket.create_connection(("127.0.0.1", mrd), 60) as connection, connection.makefile("rb") as stream:
        connection.sendall(header(5))
        (text,) = ismrmrd.ProtocolDeserializer(stream).deserialize()
    assert "stalled" in text


def test_openrecon_gets_its_images_back_and_12_bit_maps(mrd):
    defaults = {parameter["id"]: parameter["default"] for parameter in DESCRIPTOR["parameters"]}
    sent = images_of(STACK)
    images, _ = exchange(mrd, [str(config(**defaults | {"tsl_ms": "1 10 30 60"})), *sent])
    assert images[:20] == sent
    assert all(image.data.dtype == np.uint16 and image.data.max() < 4096 for image in images[20:])
    assert images[20].meta["RescaleSlope"] == "0.1"
    direct = scanside.fit_t1rho(STACK, scans.TSL_MS).t1rho_ms
    np.testing.assert_allclose(0.1 * map_named(images, "t1rho_ms"), direct, atol=0.051)
    images, (text,) = exchange(mrd, [str(config(**defaults)), *sent])
    assert images == sent and "tsl_ms" in text


def test_the_descriptor_is_within_openrecons_limits_and_offers_only_our_options():
    parameters, reconstruction = DESCRIPTOR["parameters"], DESCRIPTOR["reconstruction"]
    assert len({parameter["id"] for parameter in parameters}) == len(parameters) <= 14
    assert (reconstruction["port"], reconstruction["can_use_gpu"]) == (9002, False)
    assert reconstruction["emitter"] == reconstruction["injector"] == "image"
    assert DESCRIPTOR["general"]["version"] == scanside.__version__
    for parameter in parameters:
        values = [value["id"] for value in parameter.get("values", [{"id": parameter["default"]}])]
        assert parameter["default"] in values
        for value in values:
            request = Request()
            request.add(Text(5, json.dumps({"parameters": {parameter["id"]: value}})))
            request.options({})
