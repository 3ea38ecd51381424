# The image that docs/manifests runs: one static binary.
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -tags kustomize_disable_go_plugin_support -o /kubectl-clickhouse \
    -ldflags "-s -w -X $(go list -m)/plugin.version=$VERSION" ./cmd/kubectl-clickhouse

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /kubectl-clickhouse /src/LICENSE /
USER 65532:65532
ENTRYPOINT ["/kubectl-clickhouse"]
