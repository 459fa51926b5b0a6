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
    && truncate --size 0 */src/lib.rs \
    && echo 'fn main() {}' | tee */src/main.rs

FROM $RUST_IMAGE AS build
WORKDIR /src
COPY --from=manifests /src .
RUN cargo build --release --workspace
COPY . .
# Cargo goes by file times, and the real sources may be older than the empty ones.
RUN find . -path ./target -prune -o -name '*.rs' -exec touch {} + \
    && cargo build --release --workspace \
    && mkdir /out && find target/release -maxdepth 1 -type f -executable -exec cp {} /out \;

# Drills start a Postgres of their own, so this image is built on one.
FROM $POSTGRES_IMAGE AS tools
COPY --from=build /out/gmap /usr/local/bin/gmap
WORKDIR /work
ENTRYPOINT ["gmap"]
CMD ["--help"]

FROM $RUNTIME_IMAGE AS service
ARG SERVICE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/$SERVICE /usr/local/bin/service
USER 10001:10001
ENV SERVER_ADDRESS=0.0.0.0
HEALTHCHECK --interval=2s --timeout=3s --start-period=60s CMD ["/usr/local/bin/service", "--check-health"]
ENTRYPOINT ["/usr/local/bin/service"]
