# One image for Ray's head and workers, with or without GPUs, and for MLflow. From the root:
#
#   docker build -f k8s/Dockerfile -t REGISTRY/ccr-ray:0.1.0 .
#
# The base is any Debian whose `python` and `pip` are Python 3.11 or newer.
ARG BASE=python:3.11-slim
FROM $BASE

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home ray
WORKDIR /opt/ccr-ray

# PyTorch's usual wheels bring CUDA with them. Name its index of CPU wheels to leave that out.
ARG PIP_EXTRA_INDEX_URL
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY ccr_ray ccr_ray
COPY search_spaces search_spaces
# constraints.txt pins Ray to the manifests' rayVersion.
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster,onnx]' \
    && rm -r ccr_ray search_spaces
COPY jobs jobs

# These are part of the image, so a pod needs no internet. Leave out any that you cannot download.
# `lite` holds the text model that measures `readability`.
ARG ENCODERS="siglip2 lite ViT-B-16-quickgelu:openai"
ARG PAPER_CONCEPTS="cifar10 cifar100 cub imagenet places365"
ENV CCR_HOME=/opt/ccr-ray/home
ENV HF_HOME=/opt/ccr-ray/models
RUN for spec in $ENCODERS; do ccr fetch-encoder "$spec" || exit; done \
    && for name in $PAPER_CONCEPTS; do \
        python -c "from ccr_ray.data.paper_concepts import paper_concepts as p; p('$name')" || exit; \
    done \
    && chmod -R a+rX /opt/ccr-ray
ENV HF_HUB_OFFLINE=1

ENV HOME=/home/ray
ENV MLFLOW_DISABLE_TELEMETRY=true
ENV RAY_USAGE_STATS_ENABLED=0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some providers mount NVIDIA's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000:1000
