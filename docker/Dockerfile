# From the repository's root:
#   docker build -f docker/Dockerfile -t scanside:0.1.0 .
#   docker build -f docker/Dockerfile -t scanside:0.1.0-gpu --build-arg EXTRAS=gpu .
#   docker build -f docker/Dockerfile -t scanside:0.1.0-openrecon --target openrecon \
#       --build-arg DESCRIPTOR="$(base64 -w0 deploy/openrecon/descriptor.json)" .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY docker/install.sh docker/healthcheck.py docker/
COPY service service
COPY models models
RUN sh docker/install.sh /opt/scanside "${EXTRAS}"

# A scanner runs this one as root, for one connection, and passes it no settings.
FROM ${BASE} AS openrecon
ARG DESCRIPTOR
RUN test -n "${DESCRIPTOR}" || { echo "Give the descriptor in base64, as --build-arg DESCRIPTOR." >&2; exit 1; }
LABEL com.siemens-healthineers.magneticresonance.openrecon.metadata:1.1.0="${DESCRIPTOR}"
COPY --from=build /opt/scanside /opt/scanside
COPY deploy/openrecon/site.toml /etc/scanside/
ENV PATH=/opt/scanside/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/var/lib/scanside/kernels \
    SCANSIDE_DEVICE=cpu \
    SCANSIDE_SITE=/etc/scanside/site.toml
EXPOSE 9002
CMD ["python", "-m", "scanside.gateways.openrecon"]

FROM ${BASE} AS service
COPY --from=build /opt/scanside /opt/scanside
# The one place that it writes to: its key, the kernels that it compiles for this CPU, and a DICOM node's spool.
RUN install -d -o 65534 -g 65534 -m 700 /var/lib/scanside /var/lib/scanside/spool
VOLUME /var/lib/scanside
# GKE mounts the GPU's driver in /usr/local/nvidia, where the loader does not look unless it is told to.
ENV PATH=/opt/scanside/bin:/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    HOME=/var/lib/scanside \
    NUMBA_CACHE_DIR=/var/lib/scanside/kernels \
    SCANSIDE_API_KEY_FILE=/var/lib/scanside/api-key \
    SCANSIDE_HOST=0.0.0.0
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=360s CMD ["python", "/opt/scanside/healthcheck.py"]
ENTRYPOINT ["scanside"]
CMD ["serve"]
