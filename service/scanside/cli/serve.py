"""`scanside serve`."""

from argparse import ArgumentParser


def serve(parser: ArgumentParser, arguments: list[str]) -> None:
    """Runs the service until a signal ends it."""
    parser.add_argument("--host", help="The address to listen on. Any but loopback needs a key.")
    parser.add_argument("--port", type=int, help="The port to listen on.")
    given = parser.parse_args(arguments)
    from scanside.api.server import run_server
    from scanside.gateways import configured_gateways
    from scanside.serving.process import set_up_process
    from scanside.serving.service import Service
    from scanside.settings import settings

    set_up_process()
    site = settings()
    port = site.port if given.port is None else given.port
    run_server(Service(configured_gateways()), given.host or site.host, port)
