# From the repository's root: docker build -f packaging/container/Dockerfile -t lockstep .
# See docs/containers.md. lockstep.def takes the same steps.

# Both must be the same release of Debian or Ubuntu.
ARG BUILD_IMAGE=docker.io/nvidia/cuda:13.0.2-devel-ubuntu24.04
ARG RUN_IMAGE=docker.io/nvidia/cuda:13.0.2-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
ARG BUILD_OPTIONS=-Dcuda=enabled
COPY . /source
RUN /source/packaging/container/build.sh ${BUILD_OPTIONS}

FROM ${RUN_IMAGE}
COPY --from=build /staged /staged
RUN /staged/install.sh

# The cache, the user and the port are those of Aphrodite's image, so its compose files fit.
ENV HF_HOME=/tmp
USER 1000:0
EXPOSE 7860
ENTRYPOINT ["/usr/local/bin/lockstep-entrypoint"]
