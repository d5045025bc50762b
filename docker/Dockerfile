# From the repository's root:
#   docker build -f docker/Dockerfile -t scanside:0.1.0 .
#   docker build -f docker/Dockerfile -t scanside:0.1.0-gpu --build-arg EXTRAS=gpu .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY docker/install.sh docker/healthcheck.py docker/
COPY service service
COPY models models
RUN sh docker/install.sh /opt/scanside "${EXTRAS}"

FROM ${BASE}
COPY --from=build /opt/scanside /opt/scanside
# The one place that it writes to: its key, the kernels that it compiles for this CPU, and a DICOM node's spool.
RUN install -d -o 65534 -g 65534 -m 700 /var/lib/scanside /var/lib/scanside/spool
VOLUME /var/lib/scanside
ENV PATH=/opt/scanside/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/var/lib/scanside \
    NUMBA_CACHE_DIR=/var/lib/scanside/kernels \
    SCANSIDE_API_KEY_FILE=/var/lib/scanside/api-key \
    SCANSIDE_HOST=0.0.0.0
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s CMD ["python", "/opt/scanside/healthcheck.py"]
ENTRYPOINT ["scanside"]
CMD ["serve"]
