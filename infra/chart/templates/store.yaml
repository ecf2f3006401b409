{{- if .Values.store.volume.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bertsmith-store
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.store.volume.size | quote }}}
{{- end }}
