apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: gateway}
      containers:
        - name: gateway
          image: coinfer-gateway
          imagePullPolicy: IfNotPresent
          envFrom:
            - configMapRef: {name: gateway}
          env:
            - {name: COINFER_AGGREGATOR, value: "aggregator:50051"}
            - {name: COINFER_AUDITOR, value: "auditor:50052"}
            - {name: COINFER_SERVICE_TOKEN_FILE, value: /tokens/service-token}
            - {name: COINFER_API_KEY_FILE, value: /tokens/api-key}
            # It would otherwise encode on as many threads as the node has cores.
            - {name: COINFER_ENCODER_THREADS, value: "2"}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {port: http, path: /healthz}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            timeoutSeconds: 5
          lifecycle:
            # Every node must stop sending requests here before the port closes.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: coinfer
            items:
              - {key: service-token, path: service-token}
              - {key: api-key, path: api-key}
---
# For users: one address in front of the ready gateways.
apiVersion: v1
kind: Service
metadata:
  name: coinfer
spec:
  selector: {app: gateway}
  ports:
    - {name: http, port: 8000}
---
# For Prometheus: every gateway.
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: gateway}
  ports:
    - {name: http, port: 8000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: gateway}
