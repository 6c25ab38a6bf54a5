# What every pod has in common. The first container of each is the service.
- op: add
  path: /spec/template/spec/securityContext
  value:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
- op: add
  path: /spec/template/spec/automountServiceAccountToken
  value: false
# Otherwise the service named coinfer would set COINFER_PORT to a URL in every pod.
- op: add
  path: /spec/template/spec/enableServiceLinks
  value: false
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: tmp, emptyDir: {}}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: tmp, mountPath: /tmp}
