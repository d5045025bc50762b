"""The node as a whole: its spool, intake, scheduler and listener, and their metrics."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import Counter, Gauge

from scanside.errors import SetupError
from scanside.gateways.dicom.intake import Intake
from scanside.gateways.dicom.receiver import Receiver
from scanside.gateways.dicom.scheduler import Scheduler
from scanside.gateways.dicom.spool import Spool
from scanside.gateways.listening import listening
from scanside.gateways.site import DicomSite
from scanside.serving.service import Service


@contextmanager
def dicom_node(site: DicomSite, service: Service) -> Iterator[None]:
    """Resumes what the spool holds, and takes callers until it is left. Raises `SetupError`."""
    with ExitStack() as stack:
        try:
            spool = Spool(site.spool, site.spool_bytes)
            stack.enter_context(spool.owned())
        except OSError as error:
            raise SetupError(
                f"{site.spool}: cannot be the spool ({error.strerror}). Name a folder of this user's."
            ) from None
        service.expected += [(service.jobs[rule.job], rule.scans.options) for rule in site.rules]
        intake, registry = Intake(site, spool), service.metrics.registry
        images = Counter("scanside_dicom_images", "Images sent to the node.", ["outcome"], registry=registry)
        used = Gauge("scanside_spool_bytes", "Images in the spool.", registry=registry)
        used.set_function(lambda: spool.used_bytes)
        failed = Gauge("scanside_spool_undelivered", "Series whose delivery has failed.", registry=registry)
        failed.set_function(lambda: sum(series.failures > 0 for series in list(intake.series.values())))
        stack.enter_context(Scheduler(site, spool, intake, service).running())
        # What was acknowledged is in the spool, so a stop need not wait for the callers.
        stack.enter_context(listening("dicom", site, Receiver(site, intake, images).serve, hang_up=True))
        yield
