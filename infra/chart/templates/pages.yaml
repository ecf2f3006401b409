{{- /* Serves the reports, model pages and TensorBoard that runs link to. */}}
{{- if (.Values.pages).enabled }}
{{- /* Reports quote rows. Without a login, only a port-forward reaches them. */}}
{{- $exposed := or (.Values.server).enabled .Values.pages.expose }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-pages
spec:
  selector:
    matchLabels: {{- include "bertsmith.labels" "pages" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" "pages" | nindent 8 }}
    spec:
      serviceAccountName: bertsmith-parent
      {{- include "bertsmith.podSecurity" . | nindent 6 }}
      containers:
        - name: pages
          image: {{ include "bertsmith.image" . }}
          args: [bertsmith, pages, --host={{ ternary "0.0.0.0" "127.0.0.1" (not (empty $exposed)) }}, --port=4201]
          env:
            - {name: BERTSMITH_STORE, value: {{ include "bertsmith.store" . | quote }}}
          {{- include "bertsmith.secrets" . | nindent 10 }}
          ports: [{containerPort: 4201}]
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          {{- include "bertsmith.confined" .Values.store.volume.enabled | nindent 10 }}
      {{- include "bertsmith.volumes" .Values.store.volume.enabled | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-pages
spec:
  selector: {{- include "bertsmith.labels" "pages" | nindent 4 }}
  ports: [{port: 4201}]
{{- end }}
