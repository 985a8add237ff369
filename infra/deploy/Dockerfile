# From the repository's root:
#   docker build -f infra/deploy/Dockerfile -t claimwatch .
#   docker build -f infra/deploy/Dockerfile -t claimwatch:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.14-slim-trixie AS base

FROM base AS cpu
ENV UV_TORCH_BACKEND=cpu

# PyPI's torch brings CUDA's libraries with it, so the host needs only a driver.
FROM base AS cuda

# hadolint ignore=DL3006
FROM ${DEVICE} AS build
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/claimwatch
RUN pip install --no-cache-dir uv==0.14.1 && uv venv "$VIRTUAL_ENV"
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
RUN uv pip install --constraint constraints.txt --requirement pyproject.toml
COPY schemas schemas
COPY models models
COPY agents agents
COPY infra infra
COPY pipeline pipeline
COPY src src
RUN uv pip install --no-deps .

FROM base
RUN useradd --create-home --uid 10001 claimwatch
COPY --from=build /opt/claimwatch /opt/claimwatch
ENV PATH=/opt/claimwatch/bin:$PATH PYTHONUNBUFFERED=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/claimwatch
ENTRYPOINT ["claimwatch"]
CMD ["--help"]
