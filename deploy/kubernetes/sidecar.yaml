# Three stock brokers, each with the plugin's daemon in a sidecar. It needs Kubernetes 1.29 or later.
# The image `tierd` is the Dockerfile's target of that name. The Secret tierd-s3 holds
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. The listeners are plain: secure them as you would without tierd.
# Commands run in the broker's container, as its image writes the settings there:
#   kubectl exec kafka-0 -c kafka -- /opt/tierd/tierd status --config /opt/kafka/config/server.properties
apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the nodes must find each other to become ready
  selector: { app: kafka }
  ports:
    - { name: kafka, port: 9092 }
    - { name: tierd, port: 9465 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: kafka }
  template:
    metadata:
      labels: { app: kafka }
    spec:
      enableServiceLinks: false # the image takes every KAFKA_* variable for a setting
      terminationGracePeriodSeconds: 120
      # One user for all: only its owner may open the socket.
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
      initContainers:
        - name: plugin
          image: tierd
          command: [cp, /opt/tierd/tierd, /opt/tierd/tierd-plugin.jar, /plugin/]
          volumeMounts:
            - { name: plugin, mountPath: /plugin }
        # It starts before the broker, and stops after it. It has no probes: it learns its port
        # from the broker, and trouble with the store must not take a broker out of service.
        - name: tierd
          image: tierd
          restartPolicy: Always
          args: [serve, --socket, /run/tierd/socket]
          envFrom:
            - secretRef: { name: tierd-s3 }
          ports:
            - { name: tierd, containerPort: 9465 }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            # At the broker's path. Drop readOnly for `tierd restore`.
            - { name: data, mountPath: /var/lib/kafka/data, readOnly: true }
            - { name: socket, mountPath: /run/tierd }
            - { name: cache, mountPath: /var/cache/tierd }
      containers:
        - name: kafka
          image: apache/kafka:4.3.2
          ports:
            - { name: kafka, containerPort: 9092 }
          readinessProbe:
            tcpSocket: { port: kafka }
          envFrom:
            - secretRef: { name: tierd-s3 } # for the commands
          env:
            - { name: CLUSTER_ID, value: dGllcmQtZXhhbXBsZS0wMg } # make your own: kafka-storage.sh random-uuid
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            - { name: KAFKA_PROCESS_ROLES, value: "broker,controller" }
            - { name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "0@kafka-0.kafka:9093,1@kafka-1.kafka:9093,2@kafka-2.kafka:9093" }
            - { name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER }
            - { name: KAFKA_LISTENERS, value: "INTERNAL://:9092,CONTROLLER://:9093" }
            - { name: KAFKA_ADVERTISED_LISTENERS, value: "INTERNAL://kafka-$(KAFKA_NODE_ID).kafka.$(NAMESPACE).svc:9092" }
            - { name: KAFKA_LISTENER_SECURITY_PROTOCOL_MAP, value: "INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT" }
            - { name: KAFKA_INTER_BROKER_LISTENER_NAME, value: INTERNAL }
            - { name: KAFKA_LOG_DIRS, value: /var/lib/kafka/data/logs }
            - { name: KAFKA_REMOTE_LOG_STORAGE_SYSTEM_ENABLE, value: "true" }
            - { name: KAFKA_REMOTE_LOG_STORAGE_MANAGER_CLASS_PATH, value: /opt/tierd/tierd-plugin.jar }
            - { name: KAFKA_REMOTE_LOG_STORAGE_MANAGER_CLASS_NAME, value: tierd.kafka.StorageManager }
            - { name: KAFKA_REMOTE_LOG_METADATA_MANAGER_CLASS_PATH, value: /opt/tierd/tierd-plugin.jar }
            - { name: KAFKA_REMOTE_LOG_METADATA_MANAGER_CLASS_NAME, value: tierd.kafka.MetadataManager }
            - { name: KAFKA_REMOTE_LOG_METADATA_MANAGER_LISTENER_NAME, value: INTERNAL }
            - { name: KAFKA_SOCKET_SEND_BUFFER_BYTES, value: "-1" } # the default slows reads from the bucket
            - { name: KAFKA_RSM_CONFIG_DAEMON_SOCKET, value: /run/tierd/socket }
            - { name: KAFKA_RSM_CONFIG_STORAGE_S3_BUCKET_NAME, value: kafka-tiered }
            - { name: KAFKA_RSM_CONFIG_STORAGE_S3_REGION, value: us-east-1 }
            - { name: KAFKA_RSM_CONFIG_FETCH_CHUNK_CACHE_PATH, value: /var/cache/tierd }
            - { name: KAFKA_RSM_CONFIG_METRICS_LISTEN, value: "0.0.0.0:9465" }
          volumeMounts:
            - { name: data, mountPath: /var/lib/kafka/data }
            - { name: socket, mountPath: /run/tierd }
            - { name: plugin, mountPath: /opt/tierd, readOnly: true }
            - { name: cache, mountPath: /var/cache/tierd } # `tierd doctor` checks it, and reads are a little faster
      volumes:
        - { name: plugin, emptyDir: {} }
        - { name: socket, emptyDir: {} }
        - { name: cache, emptyDir: { sizeLimit: 5Gi } } # the cache takes 4 GiB by default
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
