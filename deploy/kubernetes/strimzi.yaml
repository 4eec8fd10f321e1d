# The plugin on Strimzi 1.2. Build the image on the Kafka image of your Strimzi release, and push it:
#   docker build -f deploy/Dockerfile --target kafka --build-arg KAFKA_IMAGE=... -t tierd-strimzi .
# The Secret tierd-s3 holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. With a role for the pod, drop `env`.
# Commands run in a broker's pod, where the daemon tells them the values of Strimzi's variables:
#   kubectl exec tiered-nodes-0 -c kafka -- /opt/tierd/tierd status --config /tmp/strimzi.properties
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: tiered
spec:
  kafka:
    version: 4.3.1
    image: tierd-strimzi
    listeners:
      - { name: tls, port: 9093, type: internal, tls: true }
    tieredStorage:
      type: custom
      remoteStorageManager:
        className: tierd.kafka.StorageManager
        classPath: /opt/tierd/tierd-plugin.jar
        config: # Strimzi puts rsm.config. before each
          storage.s3.bucket.name: kafka-tiered
          storage.s3.region: us-east-1
          fetch.chunk.cache.path: /mnt/tierd-cache
          metrics.listen: 0.0.0.0:9465
    config:
      # Strimzi has no field for these, and names Kafka's own metadata manager. It writes
      # `config` later in the broker's file, so these win. If topics are tiered already, follow docs/migrating.md.
      remote.log.metadata.manager.class.name: tierd.kafka.MetadataManager
      remote.log.metadata.manager.class.path: /opt/tierd/tierd-plugin.jar
      socket.send.buffer.bytes: -1 # the default slows reads from the bucket
      default.replication.factor: 3
      min.insync.replicas: 2
    template:
      pod:
        volumes:
          - name: tierd-cache
            emptyDir: { sizeLimit: 5Gi } # the cache takes 4 GiB by default
      kafkaContainer:
        volumeMounts:
          - { name: tierd-cache, mountPath: /mnt/tierd-cache } # Strimzi allows only /mnt
        env:
          - name: AWS_ACCESS_KEY_ID
            valueFrom:
              secretKeyRef: { name: tierd-s3, key: AWS_ACCESS_KEY_ID }
          - name: AWS_SECRET_ACCESS_KEY
            valueFrom:
              secretKeyRef: { name: tierd-s3, key: AWS_SECRET_ACCESS_KEY }
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  labels:
    strimzi.io/cluster: tiered
spec:
  replicas: 3
  roles: [controller, broker]
  storage:
    type: jbod
    volumes:
      - { id: 0, type: persistent-claim, size: 100Gi, kraftMetadata: shared }
---
# Strimzi's own policy closes every port that it does not know.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tierd-metrics
spec:
  podSelector:
    matchLabels:
      strimzi.io/name: tiered-kafka
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 9465
