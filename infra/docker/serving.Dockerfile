# `bertsmith serve`, with no training framework or Prefect. `bertsmith serving-image` writes the context.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:$PATH
COPY requirements.txt added.txt /build/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-deps --requirement /build/requirements.txt \
    && pip install --no-cache-dir --constraint /build/requirements.txt --requirement /build/added.txt \
    && pip check
COPY *.whl /build/
RUN pip install --no-cache-dir --no-deps /build/*.whl \
    && useradd --create-home --uid 1000 bertsmith

ENV DO_NOT_TRACK=1 PYTHONUNBUFFERED=1 HOME=/home/bertsmith BERTSMITH_HOST=0.0.0.0
USER 1000
WORKDIR /home/bertsmith
EXPOSE 8000
CMD ["bertsmith", "serve"]
