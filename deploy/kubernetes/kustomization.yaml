# docs/deployment.md says how to push the images and make the secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: coinfer

resources:
  - namespace.yaml
  - client.yaml
  - aggregator.yaml
  - gateway.yaml
  - auditor.yaml
  - prometheus.yaml
  - network-policy.yaml
  - ../prometheus

patches:
  - path: confined.yaml
    target: {kind: StatefulSet|Deployment}

# Any option of a service can go here, as its COINFER_ variable.
configMapGenerator:
  - name: client
    literals: [COINFER_RECIPE=turns, COINFER_EPSILON=inf, COINFER_DATA=cifar10, COINFER_CLIENTS=12, COINFER_SHARDS=5, COINFER_ALLOW_AUDITS=true]
  - name: aggregator
    literals: [COINFER_RULE=auto, COINFER_QUORUM=1]
  - name: gateway
    literals: [COINFER_ALLOW_VOTES=false, COINFER_ALLOW_AUDITS=false, COINFER_ALLOW_RULES=false]
