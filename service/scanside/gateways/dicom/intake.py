"""Takes each association's images into the spool, and charges what is lost to the series it may be from."""

import filecmp
import logging
import math
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom.filereader import read_file_meta_info

from scanside.gateways.dicom.arrivals import Arrival, arrival_of, image_name
from scanside.gateways.dicom.holdings import SpooledImage, SpooledSeries, place_of
from scanside.gateways.dicom.losses import BREAK, Loss, Losses
from scanside.gateways.dicom.spool import NOTE, Spool, images_in, name_for, write_note
from scanside.gateways.site import DicomSite

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Transfer:
    """What one association has brought. Times are on the monotonic clock."""

    caller: str
    began_at: float
    heard_at: float
    ended_at: float = math.inf
    series: Counter[str] = field(default_factory=Counter)
    """How many images of each series, by its name."""
    has_other_business: bool = False
    """Whether it proposed no MR images, or brought one that no rule wants."""
    lost: dict[str, Loss] = field(default_factory=dict)
    """By the name of the image."""
    was_refused: bool = False
    went_on: bool = False
    """Whether it offered another image after one was refused."""

    def concerns(self, series: SpooledSeries) -> bool:
        """Whether it carries that series or, having shown nothing yet, may be about to."""
        if self.series or self.has_other_business:
            return series.folder.name in self.series
        return self.caller == series.caller and self.began_at <= series.quiet_at


class Intake:
    """The spool's series, by name, and the transfers that feed them. It starts with what the spool holds."""

    def __init__(self, site: DicomSite, spool: Spool) -> None:
        self.series: dict[str, SpooledSeries] = {}
        self.lock = threading.Lock()
        self.changed, self.transfer_ended = threading.Event(), threading.Event()
        self._site, self._spool = site, spool
        self._transfers: list[Transfer] = []
        """Those under way, and those whose losses a series that is yet to come may share."""
        for folder in spool.series():
            self._resume(folder)

    def begin(self, caller: str) -> Transfer:
        """A listed caller has asked for an association."""
        transfer = Transfer(caller, now := time.monotonic(), now)
        longest_s = max(rule.quiet_s or self._site.quiet_s for rule in self._site.rules)
        with self.lock:
            kept = (other for other in self._transfers if other.lost or other.ended_at == math.inf)
            self._transfers = [*(t for t in kept if now <= t.ended_at + longest_s), transfer]
        return transfer

    def take(self, transfer: Transfer, uid: str, arrival: Arrival | None, draft: Path) -> None:
        """Returns once the image is safe, or passed over if no rule wants it. `OSError` if there is no room.

        It replaces an earlier image with its UID, or a refused one with its place in the series.
        """
        with self.lock:
            transfer.heard_at, transfer.went_on = time.monotonic(), transfer.was_refused
            if arrival is None:
                transfer.has_other_business = True
            else:
                self._store(transfer, arrival, draft)
            name = name_for(uid)
            for other in self._transfers:
                if other.caller == transfer.caller:
                    other.lost.pop(name, None)
            for series in self.series.values():
                if series.caller == transfer.caller and name in series.losses.outstanding:
                    del series.losses.outstanding[name]
                    series.version += 1
                    series.wake()
        self.changed.set()

    def refuse(self, transfer: Transfer, uid: str, series_name: str | None) -> None:
        """An image could not be taken. `series_name` is None if its header could not be read."""
        with self.lock:
            transfer.heard_at, transfer.went_on = time.monotonic(), transfer.was_refused
            transfer.was_refused = True
            if series_name is not None:
                transfer.series[series_name] += 0
            self._lose(transfer, uid, Loss(transfer.heard_at, series_name))

    def end(self, transfer: Transfer, released: bool, cut_uids: list[str]) -> None:
        """An association has ended, in good order if `released`, and before these images were whole."""
        with self.lock:
            # Many senders give up at the first refusal, and then release as if they had finished.
            broke = not released or bool(cut_uids) or (transfer.was_refused and not transfer.went_on)
            for uid in cut_uids:
                self._lose(transfer, uid, Loss(transfer.heard_at))
            transfer.ended_at = time.monotonic()
            for series in filter(transfer.concerns, self.series.values()):
                if broke:
                    # Dated by its last sign of life: a resend may be in before a dead link times out.
                    self._charge(series, BREAK, Loss(transfer.heard_at))
                if series.folder.name in transfer.series:
                    # A sender that opens an association for each image shows its end only by silence.
                    series.may_go_on = transfer.series.total() == 1 or self.is_arriving(series)
                series.review_losses()
        self.transfer_ended.set()

    def is_arriving(self, series: SpooledSeries) -> bool:
        """Whether an open association may bring more of the series. Call it under `lock`."""
        return any(other.ended_at == math.inf and other.concerns(series) for other in self._transfers)

    def remove(self, gone: list[SpooledSeries]) -> None:
        """Deletes series, with their images. Call it under `lock`."""
        for series in gone:
            if self.series.get(series.folder.name) is series:
                del self.series[series.folder.name]
                self._spool.remove(series.folder)

    def forget_dropped(self) -> None:
        """Follows `scanside spool drop`. Call it under `lock`."""
        if dropped := [name for name, series in self.series.items() if not series.folder.exists()]:
            for name in dropped:
                del self.series[name]
            self._spool.recount()

    def _store(self, transfer: Transfer, arrival: Arrival, draft: Path) -> None:
        self.forget_dropped()
        if (series := self.series.get(arrival.series)) is None:
            self._spool.make_series(self._spool.folder / arrival.series)
            series = self._new_series(arrival, transfer.caller, self._spool.folder / arrival.series)
            self._inherit_losses(series, since=transfer.began_at - series.quiet_s)
        if not (series.may_go_on and transfer.series[arrival.series]):
            series.may_go_on = True
            series.losses.save(may_go_on=True)
        path = series.folder / arrival.name
        if path not in series.images or not filecmp.cmp(draft, path, shallow=False):
            self._drop_refused_twins(series, arrival)
            self._spool.store(draft, path)
            series.version += 1
        series.images[path] = SpooledImage(arrival.frames_at(path), transfer.heard_at)
        transfer.series[arrival.series] += 1
        series.heard_at = transfer.heard_at
        series.wake()

    def _inherit_losses(self, series: SpooledSeries, since: float) -> None:
        """A series' first images may have been lost before any of it was in the spool."""
        for transfer in self._transfers:
            for name, loss in transfer.lost.items():
                if transfer.ended_at >= since and _may_share(series, transfer, loss):
                    series.losses.add(name, loss)

    def _drop_refused_twins(self, series: SpooledSeries, arrival: Arrival) -> None:
        for twin in series.refused.pop(place_of(arrival.frames), ()):
            if twin.name != arrival.name and twin in series.images:
                del series.images[twin]
                self._spool.delete(twin)
                series.version += 1
                # This export has new UIDs, so the images that were lost will never come under their old ones.
                for name, loss in series.losses.outstanding.items():
                    series.losses.outstanding[name] = replace(loss, series=None)

    def _lose(self, transfer: Transfer, uid: str, loss: Loss) -> None:
        related = [series for series in self.series.values() if _may_share(series, transfer, loss)]
        if any(series.folder / image_name(series.folder.name, uid) in series.images for series in related):
            return
        transfer.lost[name_for(uid)] = loss
        for series in related:
            if loss.series or transfer.concerns(series) or transfer.began_at <= series.quiet_at:
                self._charge(series, name_for(uid), loss)

    def _charge(self, series: SpooledSeries, name: str, loss: Loss) -> None:
        series.losses.add(name, loss)
        series.version += 1
        series.heard_at = max(series.heard_at, loss.at)
        series.wake()
        if not series.may_go_on:  # Else a crash would count as a break already.
            series.review_losses()
        self.changed.set()

    def _new_series(self, arrival: Arrival, caller: str, folder: Path) -> SpooledSeries:
        quiet_s = arrival.rule.quiet_s or self._site.quiet_s
        series = SpooledSeries(
            folder, arrival.rule, caller, arrival.exam, quiet_s, Losses(folder), time.monotonic()
        )
        return self.series.setdefault(folder.name, series)

    def _resume(self, folder: Path) -> None:
        (folder / NOTE).unlink(missing_ok=True)
        try:
            for path in images_in(folder):
                caller = read_file_meta_info(path).SourceApplicationEntityTitle or ""
                if (arrival := arrival_of(path, caller, self._site)) is None:
                    raise LookupError
                series = self._new_series(arrival, caller, folder)
                series.images[path] = SpooledImage(arrival.frames_at(path), -math.inf)
            if folder.name in self.series:
                series.losses.load(time.monotonic())
            else:
                self._spool.remove(folder)
        except Exception:
            self.series.pop(folder.name, None)
            write_note(folder, state="stuck", reason="No rule takes it now, or an image of it is damaged.")
            log.warning("A series in the spool cannot be resumed", extra={"facts": {"id": folder.name}})


def _may_share(series: SpooledSeries, transfer: Transfer, loss: Loss) -> bool:
    return series.caller == transfer.caller and loss.series in (None, series.folder.name)
