# The target `service` is the image of the service named by SERVICE; `tools` holds the gmap command.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:12-slim
ARG POSTGRES_IMAGE=postgres:15-bookworm

# The manifests with empty sources. They seldom change, so the dependencies stay cached.
FROM $RUST_IMAGE AS manifests
WORKDIR /src
COPY . .
RUN find . -type f ! -name Cargo.toml ! -name Cargo.lock ! -path '*/src/lib.rs' ! -path '*/src/main.rs' -delete \
    && find . -type d -empty -delete \
    && find . -name lib.rs -exec truncate --size 0 {} + \
    && echo 'fn main() {}' | tee $(find . -name main.rs)

# Only the services: the gmap command and the examples are no part of their images.
FROM $RUST_IMAGE AS build
WORKDIR /src
COPY --from=manifests /src .
RUN cargo build --release --package '*service'
COPY . .
# Cargo goes by file times, and the real sources may be older than the empty ones.
RUN find . -path ./target -prune -o -name '*.rs' -exec touch {} + \
    && cargo build --release --package '*service'

# Before the tools, since Docker without buildx builds every stage that comes before its target.
FROM $RUNTIME_IMAGE AS service
ARG SERVICE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/$SERVICE /usr/local/bin/service
USER 10001:10001
ENV SERVER_ADDRESS=0.0.0.0
HEALTHCHECK --interval=2s --timeout=3s --start-period=60s CMD ["/usr/local/bin/service", "--check-health"]
ENTRYPOINT ["/usr/local/bin/service"]

FROM build AS build-tools
RUN cargo build --release --package gmap

# Drills start a Postgres of their own, so this image is built on one.
FROM $POSTGRES_IMAGE AS tools
COPY --from=build-tools /src/target/release/gmap /usr/local/bin/gmap
WORKDIR /work
ENTRYPOINT ["gmap"]
CMD ["--help"]
