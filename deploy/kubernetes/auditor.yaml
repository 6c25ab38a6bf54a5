# It orders audits from the clients, and sees no model and no image. Its volume keeps the reports.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: auditor
spec:
  serviceName: auditor
  replicas: 1
  selector:
    matchLabels: {app: auditor}
  template:
    metadata:
      labels: {app: auditor}
    spec:
      containers:
        - name: auditor
          image: coinfer-auditor
          imagePullPolicy: IfNotPresent
          env:
            - {name: COINFER_AGGREGATOR, value: "aggregator:50051"}
            - {name: COINFER_SERVICE_TOKEN_FILE, value: /tokens/service-token}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 50052}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 50052, service: coinfer.v1.Auditor}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: coinfer
            items:
              - {key: service-token, path: service-token}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: auditor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: auditor}
  ports:
    - {name: grpc, port: 50052}
    - {name: metrics, port: 9100}
