"""`scanside serve`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scanside.serving.service import Gateway


def serve(*, host: str | None = None, port: int | None = None) -> None:
    """Runs the service until a signal ends it. `host` and `port` override the settings."""
    from scanside.api.server import run_server
    from scanside.serving.logs import log_as_json
    from scanside.serving.memory import share_one_heap
    from scanside.serving.service import Service
    from scanside.settings import settings

    share_one_heap()
    log_as_json()
    site = settings()
    run_server(Service(_gateways()), host or site.host, site.port if port is None else port)


def _gateways() -> list["Gateway"]:
    from scanside.gateways import configured_gateways

    return configured_gateways()
