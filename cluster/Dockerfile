# The image for every node. From the root of the checkout:
#   docker build --platform linux/amd64 -f cluster/Dockerfile -t REGISTRY/raykt:0.1.0 .
#   docker push REGISTRY/raykt:0.1.0
# torch's wheels include CUDA, so a GPU host needs only NVIDIA's container toolkit and driver 580 or later.
FROM python:3.14-slim

# Ray's autoscaler reaches workers with ssh and rsync, and KubeRay's probes use wget.
# torch runs some CUDA operators through Triton, which calls a C compiler at run time.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY raykt /src/raykt
COPY search_spaces /src/search_spaces
# For the text encoders: --build-arg EXTRAS=[text]
ARG EXTRAS=""
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS}" boto3

# Docker would create these two mount points with root as their owner.
RUN useradd --create-home --uid 1000 ray \
    && install --directory --owner=ray --group=ray --mode=700 /home/ray/.ray /home/ray/raykt-runs
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 1000
WORKDIR /home/ray

# `ray up` reads HOME from the image to choose where it mounts the token.
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# NVIDIA_VISIBLE_DEVICES is set per container, by the launcher files or by Kubernetes' device plugin.
# With `all` here, a pod that requested no GPU would get every GPU of its host.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
