{{- if .Values.tensorboard.enabled }}
{{- if hasPrefix "s3://" .Values.store.bucket }}
{{- fail "TensorBoard cannot read S3. Turn tensorboard.enabled off, and copy STORE/tensorboard to view it." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-tensorboard
spec:
  selector:
    matchLabels: {{- include "bertsmith.labels" "tensorboard" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" "tensorboard" | nindent 8 }}
    spec:
      serviceAccountName: bertsmith-job
      {{- include "bertsmith.podSecurity" . | nindent 6 }}
      containers:
        - name: tensorboard
          image: {{ include "bertsmith.image" . }}
          args: [tensorboard, --bind_all, "--logdir={{ include "bertsmith.store" . }}/tensorboard"]
          ports: [{containerPort: 6006}]
          {{- include "bertsmith.confined" .Values.store.volume.enabled | nindent 10 }}
      {{- include "bertsmith.volumes" .Values.store.volume.enabled | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-tensorboard
spec:
  selector: {{- include "bertsmith.labels" "tensorboard" | nindent 4 }}
  ports: [{port: 6006}]
{{- end }}
