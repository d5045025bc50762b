"""`python -m scanside.gateways.openrecon`: the MRD server alone, as the OpenRecon image runs it.

The scanner starts a container for each scan, and connects at once. So the port opens before anything large is
imported, and the scan's images go back while the kernels compile, and even if the service fails to start.
"""

import logging
import signal
import socket
import sys
import threading
import tomllib

from scanside.settings import settings

log = logging.getLogger("scanside.gateways.openrecon")


def main() -> None:
    """Serves the table `[mrd]` of the site file, which must give `host` and `port`, until a signal."""
    if (path := settings().site) is None:
        sys.exit("Set SCANSIDE_SITE to a site file with the table [mrd].")
    table = tomllib.loads(path.read_text("utf-8-sig"))["mrd"]
    bound, stop = socket.create_server((table["host"], table["port"])), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    from scanside.gateways.mrd.server import mrd_server
    from scanside.gateways.site import MrdSite, read_site
    from scanside.jobs.t1rho import T1RHO
    from scanside.serving.process import set_up_process
    from scanside.serving.service import Service

    set_up_process()
    service = Service(jobs={T1RHO.name: T1RHO})
    with mrd_server(read_site(path).mrd or MrdSite(), service, bound):
        service.start()
        stop.wait()
        service.drain()
    service.stop()
    if service.start_error is not None:
        log.error("The service failed to start", exc_info=service.start_error)
        sys.exit(1)


if __name__ == "__main__":
    main()
