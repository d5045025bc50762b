groups:
  - name: scanside
    rules:
      - alert: ScansideDown
        expr: up{job="scanside"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer, or refuses Prometheus's key.

      - alert: ScansideNotReady
        expr: scanside_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The service is not ready. Its log gives the cause.

      - alert: ScansideFailing
        expr: sum by (instance) (increase(scanside_requests_total{outcome="failed"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests failed through no fault of their own. The log has their ids.

      - alert: ScansideOverloaded
        expr: >-
          sum by (instance) (rate(scanside_requests_total{outcome="busy"}[5m]))
          / sum by (instance) (rate(scanside_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are turned away. Add memory or replicas.

      - alert: ScansideSlowShims
        expr: >-
          histogram_quantile(0.95, sum by (instance, le) (rate(scanside_request_seconds_bucket{kind="shim"}[10m]))) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Shims take over 5 s, with a patient on the table.

      - alert: ScansideFitsFailing
        expr: >-
          sum by (instance) (increase(scanside_fit_status_total{status="failed"}[1h]))
          / sum by (instance) (increase(scanside_voxels_total{kind="t1rho"}[1h])) > 0.01
        labels: {severity: warning}
        annotations:
          summary: Over 1% of voxels cannot be fitted. Check the images that the scanner sends.

      - alert: ScansideUndelivered
        expr: scanside_spool_undelivered > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: DICOM results have not reached their destination. `scanside spool` gives the reason.

      - alert: ScansideGpuHot
        expr: scanside_gpu_temperature_celsius > 85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A GPU is over 85 °C.

      - alert: ScansideGpuMemoryFull
        expr: scanside_gpu_memory_used_bytes / scanside_gpu_memory_total_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A GPU's memory is over 95% full.
