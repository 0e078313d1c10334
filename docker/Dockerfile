# From the repository's root: docker build -f docker/Dockerfile --target cpu (or gpu) .
ARG BASE=python:3.14-slim
FROM ${BASE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libgl1 libgl1-mesa-dri libglx-mesa0 libglu1-mesa libegl1 libxrandr2 libxss1 x11-xserver-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 holoserve \
    && install -d -m 1777 /cache

FROM base AS source
RUN python3 -m venv /opt/holoserve
ENV PATH=/opt/holoserve/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .

FROM source AS cpu-packages
# On Linux, the default build of torch brings gigabytes of CUDA with it.
ARG TORCH_OPTIONS="--index-url https://download.pytorch.org/whl/cpu"
RUN pip install -c constraints.txt ${TORCH_OPTIONS} torch && pip install -c constraints.txt .

FROM source AS gpu-packages
ARG EXTRA=tensorrt-rtx
RUN pip install -c constraints.txt ".[${EXTRA}]"

FROM base AS runtime
# Any user id can write to /cache, so the container may run as the one who owns the desktop.
ENV PATH=/opt/holoserve/bin:$PATH USER=holoserve HOME=/cache HOLOSERVE_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba
USER 1000
WORKDIR /bench
EXPOSE 5555
HEALTHCHECK --interval=15s --timeout=10s --start-period=180s CMD ["holoserve", "status", "--timeout-s", "5"]
ENTRYPOINT ["holoserve"]
CMD ["--help"]

FROM runtime AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics,display
COPY --from=gpu-packages /opt/holoserve /opt/holoserve

FROM runtime AS cpu
COPY --from=cpu-packages /opt/holoserve /opt/holoserve
