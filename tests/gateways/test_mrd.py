"""The MRD server."""

import json
import re
import struct
import time
from base64 import b64decode, b64encode
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import ismrmrd
import numpy as np
import pytest

import scanside
from scanside.errors import BusyError
from scanside.gateways.mrd.requests import Request
from scanside.jobs.t1rho import T1RHO
from tests.formats import scans
from tests.gateways.mrd_client import Client, exchange, framed, header, images_of, map_named
from tests.servers import free_port, until

STACK, _ = scans.decays()
DESCRIPTOR = json.loads((Path(__file__).parents[2] / "deploy/openrecon/descriptor.json").read_text())


def config(end="", **parameters):
    return ismrmrd.ConfigText(json.dumps({"parameters": {"tsl_ms": "1, 10, 30, 60"} | parameters}) + end)


@pytest.fixture
def start(serving, tmp_path):
    """Takes lines of the table `[mrd]`, and settings. Gives the port and the service."""

    @contextmanager
    def start(lines="", **settings):
        (tmp_path / "site.toml").write_text(f"[mrd]\nport = {(port := free_port())}\n{lines}")
        with serving(tmp_path / "site.toml", **settings) as service:
            yield port, service

    return start


@pytest.fixture
def mrd(start):
    with start("options = { uncertainty = true }", max_upload_bytes="1MiB") as (port, _):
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
        "'tsl': unknown": [ismrmrd.ConfigText("<parameters><tsl>1 10 30 60</tsl></parameters>"), *whole],
        "raw k-space": [config(), ismrmrd.Acquisition.from_array(np.ones((2, 8), np.complex64))],
        "larger than the limit": [struct.pack("<H", 1022) + bytes(huge) + bytes(8)],
        "SCANSIDE_MAX_UPLOAD_BYTES": [config(), *images_of(np.ones((512, 512, 4, 4), np.float32))],
    }
    for words, messages in cases.items():
        images, (text,) = exchange(mrd, messages)
        assert not images and text.startswith("ERROR ") and words in text, text


def test_xml_config_and_the_reference_clients_placeholder_header(mrd):
    direct = scanside.fit_t1rho(STACK, scans.TSL_MS).t1rho_ms
    chain = '<configuration xmlns="urn:g"><gadget><name>Fit</name><dll>fit</dll>{}</gadget></configuration>'
    for xml in (
        "<?xml version='1.0'?><config><parameters><tsl_ms>1, 10, 30, 60</tsl_ms></parameters></config>\0",
        chain.format("<property><name>tsl_ms</name><value>1 10 30 60</value></property>"),
        chain.format('<property name="tsl_ms" value="1 10 30 60"/><property name="other" value="2"/>'),
    ):
        images, _ = exchange(
            mrd, [ismrmrd.ConfigText(xml), framed(3, "Dummy XML header\0"), *images_of(STACK)]
        )
        np.testing.assert_array_equal(map_named(images, "t1rho_ms"), direct)


def test_a_stream_may_be_silent_between_volumes_for_longer_than_any_request_may_take(start):
    """The timeouts are scaled down, so that each pause stands for minutes."""
    sent, direct = images_of(STACK), scanside.fit_t1rho(STACK, scans.TSL_MS).t1rho_ms
    with start(stall_timeout_s=0.2, request_timeout_s=2.4) as (port, service), Client(port) as client:
        client.send([config(), header(5)])
        for volume in range(4):
            time.sleep(0.6)
            assert not service.tickets
            client.send(sent[5 * volume : 5 * volume + 5])
        images, _ = client.finish()
    np.testing.assert_array_equal(map_named(images, "t1rho_ms"), direct)


@pytest.mark.parametrize(
    ("sent", "words"), [(header(5), "no image came for 1 s"), (header(5)[:-9], "within")]
)
def test_a_stalled_stream_is_told_so(start, sent, words):
    with start("idle_s = 1", stall_timeout_s=0.2) as (port, _), Client(port) as client:
        client.send([sent])
        _, (text,) = client.reply.result()
    assert "stalled" in text and words in text


def test_idle_streams_hold_no_place_and_no_memory_that_they_only_announce(start):
    announced = ismrmrd.ImageHeader(data_type=5, channels=1, matrix_size=(1024, 1024, 50))
    with start(max_requests=3, memory_budget_bytes="256MiB") as (port, service), ExitStack() as stack:
        idle = [stack.enter_context(Client(port)) for _ in range(3)]
        for client, end in zip(
            idle, [b"", b"", struct.pack("<H", 1022) + bytes(announced) + bytes(99)], strict=True
        ):
            before = service.admission.claimed_bytes
            client.send([config(), end])
            until(lambda before=before: service.admission.claimed_bytes > before)
        assert service.admission.claimed_bytes < 1000
        images, _ = exchange(port, [config(), *images_of(STACK)])
        assert map_named(images, "t1rho_ms").shape == STACK.shape[:3]
        assert "Too many streams" in idle[0].reply.result()[1][0] and not idle[1].reply.done()


@pytest.mark.parametrize(("held_mib", "yields"), [(2, False), (6, True)])
def test_waiting_streams_keep_a_quarter_of_the_budget_and_yield_the_rest(
    start, monkeypatch, held_mib, yields
):
    monkeypatch.setattr("scanside.gateways.mrd.server._WAITING_AFTER_S", 0)
    with start(memory_budget_bytes="16MiB") as (port, service), Client(port) as client:
        client.send([config(), *images_of(np.ones((512, 512, held_mib, 1), np.float32))])
        until(lambda: service.admission.claimed_bytes > held_mib * 2**20)
        refusal = nullcontext() if yields else pytest.raises(BusyError)
        with refusal, service.admit(T1RHO, door="http", upload_bytes=14 * 2**20):
            assert "needed the memory" in client.reply.result()[1][0]
        assert client.reply.done() == yields


def with_scanners_attributes(images):
    for index, image in enumerate(images):
        mini_head = f'<ParamString."SOPInstanceUID">\t{{ "1.2.3.{index}" }} <ParamLong."SliceNo">{{ 7 }}'
        image.meta = {
            "SOPInstanceUID": f"1.2.3.{index}",
            "SeriesInstanceUID": "1.2.3",
            "StudyInstanceUID": "1.2",
        }
        image.meta |= {"IceMiniHead": b64encode(mini_head.encode()).decode(), "ImageType": "ORIGINAL"}
        image.meta |= {"Keep_image_geometry": "0", "WindowWidth": "4000", "ImageRowDir": ["1", "0", "0"]}
    return images


def assert_returned(images, sent):
    assert len(images) == len(sent)
    for image, source in zip(images, sent, strict=True):
        np.testing.assert_array_equal(image.data, source.data)
        assert (image.slice, image.contrast, image.position[:]) == (
            source.slice,
            source.contrast,
            source.position[:],
        )
        assert dict(image.meta) == dict(source.meta) | {"Keep_image_geometry": "1"}


def test_openrecon_gets_its_images_back_and_12_bit_maps(mrd):
    defaults = {parameter["id"]: parameter["default"] for parameter in DESCRIPTOR["parameters"]}
    sent = with_scanners_attributes(images_of(STACK))
    images, _ = exchange(
        mrd, [framed(5, json.dumps({"parameters": defaults | {"tslms": "1 10 30 60"}})), *sent]
    )
    assert_returned(images[:20], sent)
    maps = images[20:]
    assert all(image.data.dtype == np.uint16 and image.data.max() < 4096 for image in maps)
    direct = scanside.fit_t1rho(STACK, scans.TSL_MS).t1rho_ms
    np.testing.assert_allclose(0.1 * map_named(images, "t1rho_ms"), direct, atol=0.051)
    meta = maps[0].meta
    wanted = {
        "RescaleSlope": "0.1",
        "DataRole": "Quantitative",
        "ImageType": "T1RHO_MAP",
        "Keep_image_geometry": "1",
    }
    wanted |= {"StudyInstanceUID": "1.2", "ImageRowDir": ["1", "0", "0"]}
    assert {name: meta[name] for name in wanted} == wanted
    assert direct.max() < 2 * float(meta["WindowCenter"]) == pytest.approx(float(meta["WindowWidth"]), 1e-4)
    assert float(meta["WindowWidth"]) < 2 * direct.max()
    assert len({image.meta["SOPInstanceUID"] for image in images}) == len(images)
    assert len({image.meta["SeriesInstanceUID"] for image in images}) == 1 + len(maps) // 5
    assert b64decode(meta["IceMiniHead"]).decode() == b64decode(sent[0].meta["IceMiniHead"]).decode().replace(
        "1.2.3.0", meta["SOPInstanceUID"]
    )


def test_openrecon_gets_every_original_back_whatever_fails(start):
    small, large = images_of(STACK), images_of(np.ones((1024, 512, 2, 2), np.float32))
    raw = ismrmrd.Acquisition.from_array(np.ones((2, 8), np.complex64), np.ones((8, 2), np.float32))
    cases = [
        ("tsl_ms", [], small),
        ("not valid JSON", [ismrmrd.ConfigText("{tsl")], small),
        ("header: is not valid XML", [config(), framed(3, "<ismrm")], small),
        ("raw k-space", [config(), raw], small),
        ("a text of over", [config(), framed(5, " " * (2**22 + 1))], small),
        ("SCANSIDE_MAX_FILES", [config()], 2 * small),
        ("SCANSIDE_MEMORY_BUDGET_BYTES", [config()], large),
        ("SCANSIDE_MAX_UPLOAD_BYTES", [config()], images_of(np.ones((2048, 1024, 1, 2), np.float32))),
    ]
    limits = {"max_files": 30, "memory_budget_bytes": "4MiB", "max_upload_bytes": "7MiB"}
    with start("openrecon = true", max_requests=1, stall_timeout_s=1, **limits) as (port, service):

        def assert_fails(words, texts, sent):
            images, (text,) = exchange(port, [*texts, *sent])
            assert words in text
            assert_returned(images, sent)

        for case in cases:
            assert_fails(*case)
        with service.admit(T1RHO, door="http"):
            assert_fails("queue is full", [config()], small)
        service.fail()
        assert_fails("needs a restart", [config()], small)
        assert not service.admission.claimed_bytes


def test_the_descriptor_is_within_openrecons_limits_and_offers_only_our_options():
    parameters, reconstruction = DESCRIPTOR["parameters"], DESCRIPTOR["reconstruction"]
    assert len({parameter["id"] for parameter in parameters}) == len(parameters) <= 14
    assert (reconstruction["port"], reconstruction["can_use_gpu"]) == (9002, False)
    assert reconstruction["emitter"] == reconstruction["injector"] == "image"
    assert DESCRIPTOR["general"]["version"] == scanside.__version__
    for parameter in parameters:
        assert re.fullmatch("[A-Za-z0-9]+", parameter["id"])
        values = [value["id"] for value in parameter.get("values", [{"id": parameter["default"]}])]
        assert parameter["default"] in values
        for value in values:
            request = Request()
            request.add(5, json.dumps({"parameters": {parameter["id"]: value}}))
            request.options({})
        if parameter["id"] in T1RHO.options.model_fields:
            assert parameter["default"] == getattr(T1RHO.options.parse({}), parameter["id"])
