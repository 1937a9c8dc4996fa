# From the repository's root: docker build -f deploy/Dockerfile -t keyleash:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package keyleash \
 && strip target/release/keyleash

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/keyleash /usr/local/bin/
COPY deploy/entrypoint /usr/local/bin/
RUN install -d -o 65532 -g 65532 /var/lib/keyleash /run/keyleash
USER 65532:65532
# Below the volume's root, which Keyleash may not own, and so could not make private.
ENV KEYLEASH_HOME=/var/lib/keyleash/home \
    KEYLEASH_LOG_FORMAT=json
EXPOSE 7700 7701
ENTRYPOINT ["entrypoint"]
CMD ["serve", "--config", "/etc/keyleash/policy/keyleash.toml"]
