apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: client
spec:
  serviceName: client
  replicas: 12
  # A client is ready only once it has trained, and the others need not wait for that.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      containers:
        - name: client
          image: coinfer-client
          imagePullPolicy: IfNotPresent
          envFrom:
            - configMapRef: {name: client}
          env:
            - {name: COINFER_AGGREGATOR, value: "aggregator:50051"}
            - {name: COINFER_JOIN_TOKEN_FILE, value: /tokens/join-token}
            - name: COINFER_SLOT
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # A trainer would otherwise start a thread for each core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            # For the kubelet's probes alone.
            - {name: grpc, containerPort: 50053}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            grpc: {port: 50053}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 50053}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 50053, service: coinfer.v1.Client}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: coinfer
            items:
              - {key: join-token, path: join-token}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: client
spec:
  clusterIP: None
  # Prometheus watches the training too.
  publishNotReadyAddresses: true
  selector: {app: client}
  ports:
    - {name: metrics, port: 9100}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: client
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: client}
