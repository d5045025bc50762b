"""Each GPU's memory, load and temperature, from NVIDIA's management library."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pynvml
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_READINGS: dict[str, tuple[str, Callable[[Any], float]]] = {
    "memory_used_bytes": ("Memory in use.", lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used),
    "memory_total_bytes": ("Memory in all.", lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total),
    "load_ratio": ("Share of time busy.", lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
    "temperature_celsius": (
        "Of the chip.",
        lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    ),
}


class GpuCollector(Collector):
    """Gives no metrics on a machine without the driver."""

    def __init__(self) -> None:
        self._gpus: list[Any] = []
        with suppress(pynvml.NVMLError):  # No driver, so nothing to report.
            pynvml.nvmlInit()
            self._gpus = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]

    def collect(self) -> Iterator[Metric]:
        """Reads the gauges, at each scrape."""
        for name, (meaning, read) in _READINGS.items():
            gauge = GaugeMetricFamily(f"scanside_gpu_{name}", meaning, labels=["gpu"])
            for index, gpu in enumerate(self._gpus):
                with suppress(pynvml.NVMLError):  # A partitioned GPU does not give its load.
                    gauge.add_metric([str(index)], read(gpu))
            if gauge.samples:
                yield gauge
