# Gaudi cards. `bertsmith deploy --build` writes the context.
# The release in the path must match the hosts' driver. Ubuntu 22.04's Python is too old.
ARG BASE_IMAGE=vault.habana.ai/gaudi-docker/1.24.0/ubuntu24.04/habanalabs/pytorch-installer-2.10.0:latest
FROM ${BASE_IMAGE}

SHELL ["/bin/bash", "-o", "pipefail", "-c"]
COPY requirements.txt added.txt /build/
# The constraint fails the build rather than let anything replace Intel's PyTorch.
RUN pip list --format=freeze | grep -i '^torch==' > /build/keep.txt \
    && pip install --no-cache-dir --constraint /build/keep.txt \
        --requirement /build/requirements.txt --requirement /build/added.txt
# Intel's PyTorch must work with the NumPy that came in. No card is needed for this.
RUN TORCH_DEVICE_BACKEND_AUTOLOAD=0 python3 -c 'import torch; torch.zeros(1).numpy()'
COPY *.whl /build/
RUN pip install --no-cache-dir --no-deps /build/*.whl

ENV DO_NOT_TRACK=1 PYTHONUNBUFFERED=1
WORKDIR /jobs
