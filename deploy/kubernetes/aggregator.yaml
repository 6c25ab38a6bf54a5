# A StatefulSet only so that a fitted rule and the encoder outlive its pod.
# Membership is never stored.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: aggregator
spec:
  serviceName: aggregator
  replicas: 2
  podManagementPolicy: Parallel
  # Ready means a quorum; this gives the other clients time to join before the next pod goes.
  minReadySeconds: 10
  selector:
    matchLabels: {app: aggregator}
  template:
    metadata:
      labels: {app: aggregator}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: aggregator}
      initContainers:
        # It does nothing unless the clients' recipe builds on an encoder.
        - name: encoder
          image: coinfer-client
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "exec python -m ensure_encoder /state/encoder aggregator:50051 $HOSTNAME"]
          envFrom:
            - configMapRef: {name: client}
          env:
            - {name: COINFER_SERVICE_TOKEN_FILE, value: /tokens/service-token}
            - {name: HF_HOME, value: /tmp/huggingface}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 3Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: aggregator
          image: coinfer-aggregator
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - if [ -e /state/encoder/encoder.json ]; then export COINFER_ENCODER=/state/encoder; fi;
              exec coinfer aggregator
          envFrom:
            - configMapRef: {name: aggregator}
          env:
            - {name: COINFER_JOIN_TOKEN_FILE, value: /tokens/join-token}
            - {name: COINFER_SERVICE_TOKEN_FILE, value: /tokens/service-token}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 50051, service: coinfer.v1.Aggregator}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: coinfer
            items:
              - {key: join-token, path: join-token}
              - {key: service-token, path: service-token}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  # No virtual address: clients and gateways must see every replica.
  clusterIP: None
  # An aggregator becomes ready by being joined, so clients must find it before it is.
  publishNotReadyAddresses: true
  selector: {app: aggregator}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9100}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aggregator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: aggregator}
