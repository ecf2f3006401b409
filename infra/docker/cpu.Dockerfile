# Parent flows and Prefect's workers. `bertsmith deploy --build` writes the build context.
FROM python:3.12-slim

COPY requirements.txt /build/
RUN pip install --no-cache-dir --requirement /build/requirements.txt
COPY *.whl /build/
RUN pip install --no-cache-dir --no-deps /build/*.whl \
    && useradd --create-home --uid 1000 bertsmith

ENV DO_NOT_TRACK=1 PYTHONUNBUFFERED=1
USER 1000
WORKDIR /home/bertsmith
