{{- if .Values.mlflow.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bertsmith-mlflow
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.mlflow.size | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-mlflow
spec:
  strategy: {type: Recreate} # SQLite takes one writer
  selector:
    matchLabels: {{- include "bertsmith.labels" "mlflow" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" "mlflow" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "bertsmith.podSecurity" . | nindent 6 }}
      containers:
        - name: mlflow
          image: {{ .Values.mlflow.image | quote }}
          workingDir: /mlflow
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --allowed-hosts=bertsmith-mlflow:5000,localhost:*,127.0.0.1:*
            - --backend-store-uri=sqlite:////mlflow/runs.db
            - --artifacts-destination=/mlflow/artifacts
          ports: [{containerPort: 5000}]
          {{- include "bertsmith.containerSecurity" . | nindent 10 }}
          volumeMounts: [{name: data, mountPath: /mlflow}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: bertsmith-mlflow}}]
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-mlflow
spec:
  selector: {{- include "bertsmith.labels" "mlflow" | nindent 4 }}
  ports: [{port: 5000}]
{{- end }}
