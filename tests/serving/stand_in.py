"""Jobs whose time, memory and faults are chosen by the request, to test what surrounds a job.

`python -m tests.serving.stand_in` serves them as `/v1/slow` and `/v1/urgent`. They reply with their upload.
"""

import sys
import time
from dataclasses import dataclass
from typing import Literal

from scanside.api.server import run_server
from scanside.errors import DeviceError, InputError
from scanside.formats.files.outgoing import Encoded
from scanside.jobs.job import Job, Prepared
from scanside.options import Options
from scanside.serving.process import set_up_process
from scanside.serving.service import Service
from scanside.settings import settings

COMMAND = (sys.executable, "-m", "tests.serving.stand_in")
TILE_S = 0.01
FAULTS = {"bug": KeyError, "device": DeviceError, "input": InputError, "memory": MemoryError}


class Orders(Options):
    seconds: float = 0
    memory_bytes: int = 1
    more_bytes: int = 0
    repeat: int = 1
    fault: Literal["bug", "device", "input", "memory"] | None = None


@dataclass
class Echo:
    chunks: list

    @property
    def summary(self):
        return {"voxels": 1}

    def encode(self, run=None):
        return Encoded("application/octet-stream", "echo", self.chunks)


class StandIn(Job):
    name, options, parts, suffixes = "slow", Orders, {"data": "Anything."}, {}

    def prepare(self, parts, options):
        return self.read_headers(parts, options)

    def read_headers(self, parts, options):
        chunks = [upload.content for upload in parts.get("data", [])]

        def solve(run):
            with run.stage("sleep"):
                run.map(time.sleep, [TILE_S] * round(run.pool.threads * options.seconds / TILE_S))
            run.claim(options.more_bytes)
            if options.fault:
                raise FAULTS[options.fault](repr(chunks)[:100])
            return Echo(chunks * options.repeat)

        return Prepared(options.memory_bytes, {"files": len(chunks)}, solve)


class Urgent(StandIn):
    name, urgent = "urgent", True


SLOW, URGENT = StandIn(), Urgent()
JOBS = {"slow": SLOW, "urgent": URGENT}

if __name__ == "__main__":
    set_up_process()
    run_server(Service(jobs=JOBS), settings().host, settings().port)
