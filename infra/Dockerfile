# From the repository's root: docker build -f infra/Dockerfile -t prowl .
# For GPUs: docker build -f infra/Dockerfile -t prowl:gpu --build-arg TORCH=cu130 \
#   --build-arg BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04 .
ARG BASE=debian:bookworm-slim
FROM ${BASE}
ARG TORCH=cpu

# torch.compile and DeepSpeed need the compiler, and KubeRay's probes need wget.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1

WORKDIR /opt/prowl
COPY constraints.txt ./
RUN pip install --index-url "https://download.pytorch.org/whl/${TORCH}" "$(grep '^torch==' constraints.txt)"
COPY . ./
RUN pip install --constraint constraints.txt . 'ray[default]'

RUN useradd --create-home --uid 1001 prowl && install -d -o prowl /workspace /code
USER 1001
ENV PROWL_WORKSPACE=/workspace/prowl RAY_USAGE_STATS_ENABLED=0
WORKDIR /code
CMD ["prowl", "--help"]
