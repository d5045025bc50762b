"""The doors that a scanner can use as it is: a DICOM node and an MRD server."""

from typing import TYPE_CHECKING

from scanside.settings import settings

if TYPE_CHECKING:
    from scanside.serving.service import Gateway


def configured_gateways() -> list["Gateway"]:
    """Those that the site file names. A door's library is imported only if it does."""
    if (path := settings().site) is None:
        return []
    from scanside.gateways.site import read_site

    site = read_site(path)
    gateways: list[Gateway] = []
    if dicom := site.dicom:
        from scanside.gateways.dicom.node import dicom_node

        gateways.append(lambda service: dicom_node(dicom, service))
    if mrd := site.mrd:
        from scanside.gateways.mrd.server import mrd_server

        gateways.append(lambda service: mrd_server(mrd, service))
    return gateways
