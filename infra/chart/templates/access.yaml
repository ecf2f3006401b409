{{- /* Only the account that submits Jobs may use the Kubernetes API. */}}
{{- range $name := list "parent" "job" "submitter" "serving" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bertsmith-{{ $name }}
  {{- with index $.Values.annotations $name }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: {{ eq $name "submitter" }}
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bertsmith-submitter
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, watch]
  # To say why a pod waits or has crashed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bertsmith-submitter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bertsmith-submitter}
subjects:
  - {kind: ServiceAccount, name: bertsmith-submitter, namespace: {{ .Release.Namespace | quote }}}
