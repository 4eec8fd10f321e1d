# One broker with the plugin, on SeaweedFS, to try tierd out:
#   docker compose -f deploy/compose/compose.yaml up --build
# Kafka is then on localhost:9092, the status page on localhost:9465, and S3 on localhost:8333.
name: tierd

x-keys: &keys
  AWS_ACCESS_KEY_ID: example-access-key
  AWS_SECRET_ACCESS_KEY: example-secret-key

services:
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -s3
      - -s3.port.iceberg=0
      - -ip=seaweedfs
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=64
      - -volume.max=1000
      - -volume.preStopSeconds=0
    environment:
      <<: *keys # its one identity
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command:
      - |
        ask() { echo "$$1" | weed shell -master=seaweedfs:9333; }
        exists() { ask s3.bucket.list | grep -qw kafka-tiered; }
        exists || { ask 's3.bucket.create -name kafka-tiered'; exists; }
    depends_on:
      seaweedfs: { condition: service_healthy }

  kafka:
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: kafka }
    environment:
      <<: *keys
      AWS_EC2_METADATA_DISABLED: "true"
      CLUSTER_ID: dGllcmQtZXhhbXBsZS0wMQ
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9465:9465"]
    volumes:
      - ./server.properties:/mnt/shared/config/server.properties:ro
      - kafka:/var/lib/kafka/data
    stop_grace_period: 1m
    depends_on:
      bucket: { condition: service_completed_successfully }

volumes:
  store:
  kafka:
