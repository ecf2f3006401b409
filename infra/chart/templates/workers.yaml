{{- $types := dict "cpu" "process" "kubernetes" "kubernetes" "gaudi-kubernetes" "kubernetes" "vertex" "vertex-ai" }}
{{- range $pool, $type := $types }}
{{- if or (eq $pool "cpu") (index $.Values.pools $pool) }}
{{- $shared := and (eq $pool "cpu") $.Values.store.volume.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-{{ $pool }}
spec:
  selector:
    matchLabels: {{- include "bertsmith.labels" $pool | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" $pool | nindent 8 }}
    spec:
      serviceAccountName: bertsmith-{{ ternary "submitter" "parent" (eq $type "kubernetes") }}
      {{- include "bertsmith.podSecurity" $ | nindent 6 }}
      containers:
        - name: worker
          image: {{ include "bertsmith.image" $ }}
          args:
            - prefect
            - worker
            - start
            - --pool=bertsmith-{{ $pool }}
            - --type={{ $type }}
            - --install-policy=never
            {{- if eq $pool "cpu" }}
            - --limit={{ $.Values.parent.runsAtOnce }}
            {{- end }}
          {{- include "bertsmith.confined" $shared | nindent 10 }}
          {{- include "bertsmith.secrets" $ | nindent 10 }}
          env:
            - {name: PREFECT_API_URL, value: {{ include "bertsmith.apiUrl" $ | quote }}}
            - {name: PREFECT_WORKER_QUERY_SECONDS, value: "2"}
            {{- if eq $type "kubernetes" }}
            - name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES
              value: {{ $.Release.Namespace | quote }}
            {{- end }}
            {{- if ne $pool "cpu" }}
            # Without it, a cancelled job that is still queued is never removed.
            - {name: PREFECT_WORKER_ENABLE_CANCELLATION, value: "true"}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
            {{- else }}
            - {name: BERTSMITH_STORE, value: {{ include "bertsmith.store" $ | quote }}}
            {{- if and $.Values.store.bucket (not (hasPrefix "s3://" $.Values.store.bucket)) }}
            - {name: BERTSMITH_BUCKET, value: {{ trimPrefix "gs://" $.Values.store.bucket | quote }}}
            {{- end }}
            {{- if ($.Values.pages).enabled }}
            - {name: BERTSMITH_PAGES_URL, value: {{ $.Values.pages.url | quote }}}
            {{- end }}
            {{- if $.Values.mlflow.enabled }}
            - {name: MLFLOW_TRACKING_URI, value: "http://bertsmith-mlflow:5000"}
            {{- end }}
          resources: {{ toJson $.Values.parent.resources }}
            {{- end }}
      {{- include "bertsmith.volumes" $shared | nindent 6 }}
{{- end }}
{{- end }}
