# One image for Ray's head and workers, with or without GPUs, and for MLflow. From the root:
#
#   docker build -f k8s/Dockerfile -t REGISTRY/ccr-ray:0.1.0 .
#
# PyTorch's wheels bring CUDA with them, and constraints.txt pins Ray to the manifests' rayVersion.
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home ray
WORKDIR /opt/ccr-ray

COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY ccr_ray ccr_ray
COPY search_spaces search_spaces
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster]' \
    && rm -r ccr_ray search_spaces
COPY jobs jobs

# The encoders and the paper's concepts are part of the image, so a pod needs no internet.
ENV CCR_HOME=/opt/ccr-ray/home
ENV HF_HOME=/opt/ccr-ray/models
ARG ENCODERS="ViT-B-16-quickgelu:openai"
RUN for spec in $ENCODERS; do ccr fetch-encoder "$spec" || exit; done \
    && python -c "from ccr_ray.data import paper_concepts as p; [*map(p.paper_concepts, p.SHA256)]" \
    && chmod -R a+rX /opt/ccr-ray
ENV HF_HUB_OFFLINE=1

ENV HOME=/home/ray
ENV MLFLOW_DISABLE_TELEMETRY=true
ENV RAY_USAGE_STATS_ENABLED=0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some providers mount NVIDIA's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000:1000
