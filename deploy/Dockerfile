# Build from the top of a clone:
#   docker build -f deploy/Dockerfile --target kafka -t tierd-kafka .
#   docker build -f deploy/Dockerfile --target tierd -t tierd .

# Any image of Kafka 3.9.1 or 4.x, such as Strimzi's.
ARG KAFKA_IMAGE=apache/kafka:4.3.2

FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends openjdk-17-jdk-headless maven
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make install VERSION="$VERSION"

# Kafka with the plugin. The user and the command stay the base image's.
FROM ${KAFKA_IMAGE} AS kafka
COPY --from=build /opt/tierd /opt/tierd
ENV PATH=$PATH:/opt/tierd

# Only tierd and its jar. Alpine brings the CA certificates, and cp for an init container.
FROM alpine:3.22 AS tierd
COPY --from=build /opt/tierd /opt/tierd
ENV PATH=$PATH:/opt/tierd
# The broker's user in apache/kafka.
USER 1000:1000
ENTRYPOINT ["/opt/tierd/tierd"]
