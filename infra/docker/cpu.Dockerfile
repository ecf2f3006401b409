# Parent flows, Prefect's workers and its server. `bertsmith deploy --build` writes the context.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:$PATH
COPY requirements.txt /build/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-deps --requirement /build/requirements.txt \
    && pip check
# The constraint fails the build rather than let an added package move a pinned one.
COPY added.txt /build/
RUN pip install --no-cache-dir --constraint /build/requirements.txt --requirement /build/added.txt
COPY *.whl /build/
RUN pip install --no-cache-dir --no-deps /build/*.whl \
    && useradd --create-home --uid 1000 bertsmith

ENV DO_NOT_TRACK=1 PYTHONUNBUFFERED=1 HOME=/home/bertsmith
USER 1000
WORKDIR /home/bertsmith
