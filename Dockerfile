# docker build -t visd .                       for the CPU
# docker build -t visd:cuda --target cuda .    for NVIDIA GPUs too
#
# Both run as user 10001 and write only to their two volumes, so the root may be read-only.
# docs/deploy.md is the manual.

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/install-packages scripts/
RUN scripts/install-packages deb
COPY . .
RUN make deb && mv build/visd_*.deb /visd.deb

# The package knows which libraries it needs. curl is for the health check.
FROM debian:12-slim AS runtime
COPY --from=build /visd.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/visd.deb curl \
    && rm -rf /tmp/visd.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/visd visd \
    && install -d -m 700 -o visd -g visd /var/lib/visd /var/cache/visd
ENV VISD_HOST=0.0.0.0 \
    VISD_STATE=/var/lib/visd \
    VISD_MAKE_KEY=/var/lib/visd/keys \
    XDG_CACHE_HOME=/var/cache/visd \
    TMPDIR=/var/lib/visd
VOLUME ["/var/lib/visd", "/var/cache/visd"]
USER 10001:10001
EXPOSE 8080
# The first start downloads the model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \
    CMD ["sh", "-c", "curl --fail --silent --noproxy '*' http://127.0.0.1:${VISD_PORT:-8080}/readyz"]
ENTRYPOINT ["visd"]
CMD ["serve"]

# make installs NVIDIA's compiler and libraries into build/cuda.
FROM build AS build-cuda
RUN scripts/install-packages cuda && make build/libvisd-cuda.so

# The driver comes from the host, through NVIDIA's container toolkit.
FROM runtime AS cuda
COPY --from=build-cuda /src/build/libvisd-cuda.so \
    /src/build/cuda/lib/libcudnn*.so.9 \
    /src/build/cuda/lib/libcublas*.so.13 \
    /src/build/cuda/lib/libnvrtc.so.13 \
    /src/build/cuda/lib/libnvrtc-builtins.so.* \
    /usr/lib/visd/
ENV LD_LIBRARY_PATH=/usr/lib/visd:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    VISD_DEVICE=cuda

FROM runtime AS cpu
