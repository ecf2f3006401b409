# PyTorch and TensorRT on CUDA 13, for NVIDIA's driver 580 or later.
# `bertsmith deploy --build` writes the context. CUDA comes in wheels, and the driver from the host.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM ${BASE_IMAGE}

# torch.compile needs a compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:$PATH
COPY requirements.txt /build/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-deps --requirement /build/requirements.txt \
    && pip check
# TensorRT fetches its libraries from NVIDIA while it installs. Behind a mirror, set this to 0.
ARG TENSORRT=1
COPY tensorrt.txt /build/
RUN if [ "$TENSORRT" != 0 ]; then \
        pip install --no-cache-dir --no-deps --requirement /build/tensorrt.txt \
        || { echo "Cannot install TensorRT. Build with --build-arg TENSORRT=0." >&2; exit 1; }; \
    fi
# The constraint fails the build rather than let an added package move a pinned one.
COPY added.txt /build/
RUN pip install --no-cache-dir --constraint /build/requirements.txt --requirement /build/added.txt
COPY *.whl /build/
RUN pip install --no-cache-dir --no-deps /build/*.whl \
    && useradd --create-home --uid 1000 bertsmith

# GKE and Vertex AI mount the driver at /usr/local/nvidia.
ENV DO_NOT_TRACK=1 PYTHONUNBUFFERED=1 HOME=/home/bertsmith \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /home/bertsmith
