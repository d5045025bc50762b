"""The node's side of the protocol, against messages that pynetdicom encodes and the tests cut up."""

import socket
import struct
import tracemalloc
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.dataset import Dataset
from pynetdicom.dsutils import encode
from pynetdicom.pdu import A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import build_context

from tests.formats import scans
from tests.gateways.peers import LOOPBACK

IMAGE = scans.one_series(scans.decays()[0], scans.affine_of())[0]
ACCEPT, REJECT, DATA, RELEASED, ABORT = 2, 3, 4, 6, 7
STORED, UNREADABLE = (struct.pack("<HHIH", 0, 0x900, 2, status) for status in (0, 0xC000))


@pytest.fixture
def associate(node, console):
    """Gives `exchange`, which sends bytes and reads one PDU, and the first PDU."""

    @contextmanager
    def start(most_pdu_bytes=16384):
        request = A_ASSOCIATE()
        request.calling_ae_title, request.called_ae_title = "MR1", "SCANSIDE"
        request.application_context_name, request.implementation_class_uid = "1.2.840.10008.3.1.1.1", "1.2.3"
        request.maximum_length_received = most_pdu_bytes
        context = build_context(scans.MRImageStorage, scans.ExplicitVRLittleEndian)
        context.context_id = 1
        request.presentation_context_definition_list = [context]
        with (
            socket.create_connection((LOOPBACK, console.node_port), 60) as link,
            link.makefile("rb") as stream,
        ):

            def exchange(content):
                link.sendall(content)
                return (head := stream.read(6)) + stream.read(int.from_bytes(head[2:]))

            yield exchange, exchange(A_ASSOCIATE_RQ(request).encode())

    with ExitStack() as stack:
        stack.enter_context(node(quiet_s=3600))
        start.stop_node = stack.close
        yield start


def fragments(image=IMAGE, context=1, pieces=1, seed=0, operation=1):
    command = Dataset()
    command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = scans.MRImageStorage, IMAGE.SOPInstanceUID
    command.CommandField, command.MessageID, command.CommandDataSetType = operation, 5, 1
    command.Priority = 0
    rng, items = np.random.default_rng(seed), []
    for content, kind in ((encode(command, True, True), 1), (encode(image, False, True), 0)):
        cuts = [0, *sorted(rng.integers(0, len(content), pieces - 1)), len(content)]
        for index in range(pieces):
            piece = content[cuts[index] : cuts[index + 1]]
            items.append(
                struct.pack(">IBB", len(piece) + 2, context, kind + 2 * (index == pieces - 1)) + piece
            )
    return items


def pdus(items, each=1):
    bodies = (b"".join(items[start : start + each]) for start in range(0, len(items), each))
    return b"".join(struct.pack(">BxI", DATA, len(body)) + body for body in bodies)


@pytest.mark.parametrize(("pieces", "each"), [(1, 1), (1, 2), (40, 1), (7, 3)])
def test_an_image_is_the_same_however_it_is_cut(associate, spool, pieces, each):
    with associate() as (exchange, first):
        reply = exchange(pdus(fragments(pieces=pieces, seed=each), each))
        assert (first[0], reply[0]) == (ACCEPT, DATA) and STORED in reply
        assert exchange(A_RELEASE_RQ().encode())[0] == RELEASED
    (path,) = spool.files("*/*.dcm")
    assert dcmread(path) == IMAGE and dcmread(path).file_meta.SourceApplicationEntityTitle == "MR1"


def test_a_broken_message_ends_the_association_and_nothing_is_kept(associate, spool, capfd, caplog):
    command, data = fragments()
    for content in (
        pdus([data]),
        pdus([command]) + A_RELEASE_RQ().encode(),
        pdus([command, data[:-9]]),
        pdus(fragments(context=3)),
        pdus(fragments(operation=0x77)),
        pdus([command]) + struct.pack(">BxI", DATA, 2**20 + 1),
    ):
        with associate() as (exchange, _), suppress(ConnectionResetError):
            assert exchange(content)[:1] in (b"", bytes([ABORT]), bytes([RELEASED]))
    associate.stop_node()
    assert spool.is_empty()
    assert {record.name.partition(".")[0] for record in caplog.records} == {"scanside"}
    assert "Zzyzx" not in caplog.text and not capfd.readouterr().err


@pytest.mark.parametrize(("kind", "cause"), [(0, "a message of over 1,048,576"), (1, "not speak DICOM")])
def test_an_endless_message_is_cut_off(associate, site, spool, caplog, kind, cause):
    site(max_upload_bytes="1MiB")
    piece = pdus([struct.pack(">IBB", 2**19 + 2, 1, kind) + bytes(2**19)])
    with associate() as (exchange, _), suppress(ConnectionError):
        assert not exchange(pdus(fragments()[: 1 - kind]) + 4 * piece)
    associate.stop_node()
    assert cause in caplog.text and spool.is_empty()


def test_a_large_image_comes_in_without_being_held_in_memory(associate, spool):
    large = scans.image(np.ones((4096, 4096), np.uint16), scans.affine_of(), 0)
    content = pdus(fragments(large, pieces=1000))
    with associate() as (exchange, _):
        tracemalloc.start()
        try:
            assert STORED in exchange(content)
            assert tracemalloc.get_traced_memory()[1] < len(content) / 8
        finally:
            tracemalloc.stop()
    assert dcmread(*spool.files("*/*.dcm")) == large


def test_an_image_with_no_uid_is_refused(associate, spool):
    nameless = Dataset({element.tag: element for element in IMAGE if element.keyword != "SOPInstanceUID"})
    with associate() as (exchange, _):
        assert UNREADABLE in exchange(pdus(fragments(nameless)))
    assert not spool.files("*/*")


def test_the_eleventh_caller_is_told_to_wait_and_a_stop_waits_for_none(associate, caplog):
    with ExitStack() as stack:
        callers = [stack.enter_context(associate()) for _ in range(11)]
        assert [first[0] for _, first in callers] == [ACCEPT] * 10 + [REJECT]
        assert callers[-1][1][-3:] == bytes([2, 3, 2]) and "too many at once" in caplog.text
        associate.stop_node()
        assert callers[0][0](b"") == b""
