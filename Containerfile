FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked && strip target/dist/bloomgate

FROM debian:13-slim
COPY --from=build /src/target/dist/bloomgate /usr/bin/bloomgate
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY packaging/bloomgate.toml /etc/bloomgate/bloomgate.toml
COPY lists /etc/bloomgate/lists
RUN echo 'bloomgate:x:10001:10001::/var/lib/bloomgate:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'bloomgate:x:10001:' >>/etc/group \
    && install -d -o bloomgate -g bloomgate -m 0750 /var/lib/bloomgate \
    && chmod -R a+rX /etc/bloomgate

# The daemon does not start until BLOOMGATE_LISTEN__ALLOW_FROM says who may ask.
ENV BLOOMGATE_LISTEN__MILTER=inet:0.0.0.0:8891
USER 10001:10001
VOLUME /var/lib/bloomgate
EXPOSE 8891
# The first start compiles the lists.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["sh", "-c", "bloomgate status >/dev/null || exit 1"]
ENTRYPOINT ["bloomgate"]
CMD ["serve"]
