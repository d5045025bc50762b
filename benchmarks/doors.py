"""One request through each door: its cost and its floor, once its answer is seen to be Python's."""

import statistics
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmarks import formats, replies
from benchmarks.harness import SCANSIDE, command_cost, shed_memory, timed, watching
from benchmarks.loopback import Call
from benchmarks.site import HAS_DCMTK, mrd_map, mrd_stream
from scanside import Client, ScansideError
from scanside.t1rho.map_names import main_first

DOORS = ("python", "http", "client", "cli", "node", "mrd")
_ENOUGH_S, _MOST_REPEATS = 0.12, 7


@dataclass(frozen=True)
class Cell:
    seconds: float
    peak_bytes: int
    floor_s: float


def settled(first_s, again):
    """The median of further runs, unless the first was too long to repeat. `again` gives one's time."""
    times = []
    while first_s + sum(times) < _ENOUGH_S * (1 if times else 2) and len(times) < _MOST_REPEATS:
        times.append(again())
    return statistics.median(times or [first_s])


def seconds(call):
    return settled(timed(call), partial(timed, call))


@contextmanager
def watching_here(**keywords):
    shed_memory()
    with watching(**keywords) as cost:
        yield cost


def measured(call, watch, check):
    """`(seconds, peak_bytes)`. The first run is the one that is checked, and whose memory is watched."""
    with watch() as cost:
        answer = call()
    check(answer)
    del answer
    return settled(cost.seconds, partial(timed, call)), cost.peak_bytes


def for_the_node(case):
    """The options of its rule, or None if the node cannot serve it."""
    main, *others = (name for name in case.arguments if name in case.job.parts)
    is_dicom = getattr(case.arguments[main], "storescu", None)
    if HAS_DCMTK and is_dicom and case.job.scan_rules() and {*others} <= {"tsl_ms"}:
        return {
            name: value for name, value in case.arguments.items() if name not in (main, "format", "series")
        }
    return None


class Doors:
    """`python` goes first, and sets the answer and the time that the others are held against.

    A door gives None for a request that it does not offer.
    """

    def __init__(self, site, echo, node_cases):
        self._site, self._echo, self._node_cases = site, echo.address, node_cases
        self._client = Client(site.server.url)
        self.idle_command_bytes = {}
        self.import_numpy_s = statistics.median(
            command_cost([sys.executable, "-c", "import numpy"]).seconds for _ in range(7)
        )

    def close(self):
        self._client.close()

    def warm_up(self, request):
        with suppress(ScansideError, AssertionError):  # Its row will report that.
            request.solve().encode()
            _call(request).ask(self._site.address)

    def python(self, request):
        """The floor is the plain job, plus the plain reading and writing of the case's formats."""

        def solve():
            result = request.solve()
            return result, result.encode()

        def keep(answer):
            self._result, reply = answer[0], b"".join(answer[1].chunks)
            self._essence, self._reply_bytes = replies.essence(request.format, reply), len(reply)

        self._python_s, peak_bytes = measured(solve, watching_here, keep)
        result = self._result

        def plain():
            return self._python_s if request.plain is request else seconds(request.plain.solve)

        if request.shelf.size == "tenfold":  # Too slow to time again for each case.
            floor_s = request.shelf.figure(
                (request.job, request.case.subject, *request.plain_options.items()), plain
            )
        else:
            floor_s = plain()
        arrays = request.case.bench.arrays(result)
        self.data_bytes = request.subject.values.nbytes + sum(array.nbytes for array in arrays.values())
        files = request.files - request.plain.files
        floor_s += seconds(lambda: [formats.read_plainly(path) for path in files])
        if "format" in request.options:
            floor_s += seconds(partial(formats.write_plainly, request.format, arrays, result.summary))
        return Cell(self._python_s, peak_bytes, floor_s)

    def _check(self, request, content):
        assert replies.essence(request.format, content) == self._essence, "not Python's answer"

    def _with_echo(self, request):
        sent_bytes = sum(path.stat().st_size for paths in request.paths.values() for path in paths)
        return self._python_s + _echo_seconds(self._echo, _rounded(sent_bytes), _rounded(self._reply_bytes))

    def http(self, request):
        send = partial(_call(request).ask, self._site.address)
        cost = measured(send, self._site.watching, partial(self._check, request))
        return Cell(*cost, self._with_echo(request))

    def client(self, request):
        """Its memory is the caller's. The service's is that of `http`."""
        cost = measured(
            lambda: request.solve(self._client).encode(),
            partial(watching_here, with_children=False),
            lambda reply: self._check(request, b"".join(reply.chunks)),
        )
        return Cell(*cost, self._with_echo(request))

    def cli(self, request):
        """Its idle level is the least that the job's command has taken, which is on a tiny input."""
        (_, main), *others = request.paths.items()
        flags = [*((name, path) for name, paths in others for path in paths), *request.fields.items()]
        suffixes = [suffix for suffix, held in request.job.suffixes.items() if request.format in held]
        output = self._site.folder / f"output{max(filter(None, suffixes))}"
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags]
        source = main[0] if len(main) == 1 else main[0].parent
        cost = command_cost([SCANSIDE, request.job.name, source, *words, "-o", output])
        content = output.read_bytes()
        output.unlink()
        self._check(request, content)
        idle_bytes = self.idle_command_bytes.setdefault(request.job.name, cost.peak_bytes)
        return Cell(cost.seconds, max(cost.peak_bytes - idle_bytes, 0), self._python_s + self.import_numpy_s)

    def node(self, request):
        """From the first image to the last result. The floor adds bare transfers of both to Python's."""
        if request.case not in self._node_cases:
            return None
        site, series = self._site, request.main[0].parent
        switch = next(iter(request.case.arguments.values())).storescu
        trip = partial(site.round_trip, series, self._node_cases.index(request.case), switch)
        with site.watching() as cost:
            first_s = sum(trip())
        expected = (b"".join(file.chunks) for file in self._result.files("dicom"))
        received = map(Path.read_bytes, site.archive.iterdir())
        assert replies.pixels(received) == replies.pixels(expected), "not Python's answer"
        elapsed_s = settled(first_s, lambda: sum(trip()))
        return Cell(elapsed_s, cost.peak_bytes, self._python_s + sum(site.transfer_seconds(series, switch)))

    def mrd(self, request):
        images = request.parts.get("images")
        if (
            len(request.parts) > 1
            or not hasattr(images, "shape")
            or {"format", "time_axis"} & {*request.options}
        ):
            return None
        name = main_first(self._result.maps)[0]

        def check(reply):
            expected = replies.checksum(self._result.maps[name])
            assert replies.checksum(mrd_map(reply, name)) == expected, "not Python's answer"

        key = request.case.subject, request.case.arguments["images"], "mrd"
        send = partial(
            self._site.over_mrd, request.fields, request.shelf.get(key, partial(mrd_stream, images))
        )
        return Cell(*measured(send, self._site.watching, check), self._with_echo(request))


def _call(request):
    files = [
        (name, (path.name, path.read_bytes())) for name, paths in request.paths.items() for path in paths
    ]
    return Call.of(request.job.name, files, **request.fields)


def _rounded(size_bytes):
    return int(float(f"{size_bytes:.2g}"))


@cache
def _echo_seconds(address, sent_bytes, reply_bytes):
    send = partial(Call(f"/{reply_bytes}", {}, b"\1" * sent_bytes).ask, address)
    return min(seconds(send), timed(send))
