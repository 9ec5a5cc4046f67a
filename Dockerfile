# The runtime image needs CA certificates, libgcc, and a glibc no older than the build image's. It needs no shell.
ARG RUST_IMAGE=rust:1-slim-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13

FROM ${RUST_IMAGE} AS build
WORKDIR /build
# Dependencies get a layer of their own, which a change to src/ leaves in the cache.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs && cargo build --release --locked && rm -r src
COPY docs docs
COPY src src
RUN touch src/lib.rs && cargo build --release --locked && mkdir /empty

FROM ${RUNTIME_IMAGE}
COPY --from=build /build/target/release/politeproxy /usr/local/bin/politeproxy
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/politeproxy/
# A new volume takes its owner from the directory that it is mounted on.
COPY --from=build --chown=65532:65532 /empty /var/lib/politeproxy
COPY --from=build --chown=65532:65532 /empty /shared
# Variables beat a settings file, so only what a container cannot do without is set here.
ENV POLITEPROXY_LISTEN=0.0.0.0:4290 \
    POLITEPROXY_ADMIN=0.0.0.0:4291 \
    POLITEPROXY_STATE_DIR=/var/lib/politeproxy \
    POLITEPROXY_TLS__EXPORT_DIR=/shared
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
VOLUME ["/var/lib/politeproxy", "/shared"]
EXPOSE 4290 4291
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["politeproxy", "health"]
ENTRYPOINT ["politeproxy"]
CMD ["serve"]
