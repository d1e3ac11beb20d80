# From the root of a checkout: docker build --file deploy/Dockerfile --target agent --tag gridloop-agent .
FROM python:3.11-slim-bookworm AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . \
    && cp constraints.txt deploy/node-requirements.txt /wheel

FROM python:3.11-slim-bookworm AS base
# Compose runs these as the owner of the keys, who has no home in the image.
ENV HOME=/tmp PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
WORKDIR /work

FROM base AS agent
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /wheel/constraints.txt --requirement /wheel/node-requirements.txt \
    && pip install --no-cache-dir --no-deps /wheel/gridloop-*.whl
USER 65534:65534
ENTRYPOINT ["gridloop", "node"]

# The scheduler, the workers, and whatever starts a run.
FROM base AS full
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /wheel/constraints.txt /wheel/gridloop-*.whl
USER 65534:65534
ENTRYPOINT ["gridloop"]
