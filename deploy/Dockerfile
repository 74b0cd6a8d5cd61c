# docker build -f deploy/Dockerfile --target cuda .     or --target cpu, or --target export
# NVIDIA's libraries come from PyPI and the driver from the host, so no image needs a CUDA base.
ARG PYTHON=python:3.11.13-slim-bookworm

FROM ${PYTHON} AS build-cpu
WORKDIR /src
COPY . .
ENV PIP_CONSTRAINT=deploy/constraints.txt PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/dragoman
RUN /opt/dragoman/bin/pip install .

FROM build-cpu AS build-cuda
RUN /opt/dragoman/bin/pip install '.[cuda]'

# torch reads checkpoints that come only as pytorch_model.bin.
FROM build-cpu AS build-export
RUN /opt/dragoman/bin/pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu

FROM ${PYTHON} AS base
RUN useradd --uid 10001 --create-home --home-dir /data dragoman
USER 10001
ENV PATH=/opt/dragoman/bin:$PATH HOME=/data DRAGOMAN_HOST=0.0.0.0
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=15m \
    CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', os.getenv('DRAGOMAN_PORT', 8000)); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["dragoman"]
CMD ["serve"]

FROM base AS export
COPY --from=build-export /opt/dragoman /opt/dragoman
HEALTHCHECK NONE
CMD ["prepare"]

FROM base AS cpu
COPY --from=build-cpu /opt/dragoman /opt/dragoman
ENV DRAGOMAN_DEVICE=cpu

FROM base AS cuda
COPY --from=build-cuda /opt/dragoman /opt/dragoman
ENV DRAGOMAN_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
