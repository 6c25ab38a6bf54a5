# Nothing reaches a pod but what a later policy allows. Outgoing traffic is not limited.
# Clients dial out, so none has a policy but `metrics`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-by-default
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: {app: gateway}
  ingress:
    - ports: [{port: http}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aggregator
spec:
  podSelector:
    matchLabels: {app: aggregator}
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchExpressions: [{key: app, operator: In, values: [client, gateway, auditor, aggregator]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: auditor
spec:
  podSelector:
    matchLabels: {app: auditor}
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {app: gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics
spec:
  podSelector: {}
  ingress:
    - ports: [{port: metrics}]
      from:
        - podSelector:
            matchLabels: {app: prometheus}
