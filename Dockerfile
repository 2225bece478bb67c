# Runtime, the default:  docker build --tag jctr .
# Development:           docker build --tag jctr-dev --target development .
# For an NVIDIA GPU, add --build-arg EXTRAS=cuda12 or cuda13, and run with --gpus all. The wheels
# bring CUDA's libraries, so the host needs only the driver and NVIDIA's container toolkit.

FROM python:3.12-slim AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM base AS installed
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY jctr jctr
RUN python -m venv /opt/venv && pip install ".${EXTRAS:+[$EXTRAS]}"

# The checkout and its tools, where `make test`, `make test-slow` and `make docs` work.
FROM installed AS development
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git make openmpi-bin openssh-client \
    && rm -rf /var/lib/apt/lists/*
ENV VENV=/opt/venv
COPY . .
RUN make setup
CMD ["bash"]

# Only the installed package. Mount data and runs at /work.
FROM base AS runtime
COPY --from=installed /opt/venv /opt/venv
RUN useradd --create-home --uid 1000 jctr && install --directory --owner jctr /work
USER 1000
# Numba's cache would otherwise go beside the package, which this user can't write to.
ENV NUMBA_CACHE_DIR=/tmp/numba
WORKDIR /work
ENTRYPOINT ["jctr"]
CMD ["--help"]
