{{- if (.Values.server).enabled }}
{{- $earlier := ((lookup "v1" "Secret" .Release.Namespace "bertsmith-login").data).PREFECT_API_AUTH_STRING }}
{{- $login := printf "admin:%s" (.Values.server.password | default (randAlphaNum 32) | toString) | b64enc }}
{{- if and $earlier (not .Values.server.password) }}{{ $login = $earlier }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: bertsmith-login
data:
  PREFECT_API_AUTH_STRING: {{ $login | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-server
spec:
  strategy: {type: Recreate} # its scheduler and its message queue live in the one process
  selector:
    matchLabels: {{- include "bertsmith.labels" "server" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" "server" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "bertsmith.podSecurity" . | nindent 6 }}
      containers:
        - name: server
          image: {{ include "bertsmith.image" . }}
          args: [prefect, server, start]
          env:
            - {name: PREFECT_SERVER_API_HOST, value: 0.0.0.0}
            - {name: PREFECT_SERVER_API_PORT, value: "4200"}
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: bertsmith-login, key: PREFECT_API_AUTH_STRING}}
            - name: DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: bertsmith-postgres, key: password}}
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              value: postgresql+asyncpg://prefect:$(DATABASE_PASSWORD)@bertsmith-postgres:5432/prefect
            # Each run polls, logs and sends events at once. PostgreSQL allows 100 connections.
            - {name: PREFECT_SERVER_DATABASE_SQLALCHEMY_POOL_SIZE, value: "20"}
            - {name: PREFECT_SERVER_DATABASE_SQLALCHEMY_MAX_OVERFLOW, value: "30"}
            - {name: PREFECT_SERVER_ANALYTICS_ENABLED, value: "false"}
            - {name: PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT, value: "false"}
            # Relative, so that the UI works through a port-forward or an Ingress.
            - {name: PREFECT_UI_API_URL, value: /api}
            - {name: PREFECT_UI_STATIC_DIRECTORY, value: /tmp/ui}
          ports: [{containerPort: 4200}]
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
          resources: {{ toJson .Values.server.resources }}
          {{- include "bertsmith.confined" false | nindent 10 }}
      {{- include "bertsmith.volumes" false | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-server
spec:
  selector: {{- include "bertsmith.labels" "server" | nindent 4 }}
  ports: [{port: 4200}]
{{- end }}
