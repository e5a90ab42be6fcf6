# From the root of the checkout:
#
#   docker build -f examples/deploy/Dockerfile -t toolhost .
#   docker build -f examples/deploy/Dockerfile -t toolhost-sandboxes --target sandboxes .

FROM golang:1.26-bookworm AS build
WORKDIR /src
RUN --mount=type=bind,target=/src \
    --mount=type=cache,target=/go/pkg/mod \
    --mount=type=cache,target=/root/.cache/go-build \
    go build -trimpath -buildvcs=false -ldflags='-s -w' -o /usr/local/bin/toolhost ./cmd/toolhost

# Every tier. It starts as root in a privileged container, and serve gives root up.
FROM build AS sandboxes
RUN --mount=type=cache,target=/go/pkg/mod \
    --mount=type=cache,target=/root/.cache/go-build \
    apt-get update && toolhost setup && rm -rf /var/lib/apt/lists/*
WORKDIR /
ENV TOOLHOST_STATE=/state
ENTRYPOINT ["toolhost"]
CMD ["serve"]

# The Wasm tier alone. It needs no privilege, and writes only to /state and /tmp.
FROM debian:bookworm-slim AS wasm
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/toolhost /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 0700 /state
ENV TOOLHOST_STATE=/state
USER 65532:65532
ENTRYPOINT ["toolhost"]
CMD ["serve"]
