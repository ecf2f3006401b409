{{- range $key, $own := (.Values.serving).models }}
{{- $name := printf "serve-%s" $key }}
{{- $defaults := $.Values.serving }}
{{- $replicas := mergeOverwrite (dict "min" 1 "max" 4 "cpuPercent" 70) ($defaults.replicas | default dict) ($own.replicas | default dict) }}
{{- $model := required (printf "Set serving.models.%s.model, such as models:/%s." $key $key) $own.model }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bertsmith-{{ $name }}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "bertsmith.labels" $name | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" $name | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      serviceAccountName: bertsmith-serving
      terminationGracePeriodSeconds: 60
      {{- include "bertsmith.podSecurity" $ | nindent 6 }}
      containers:
        - name: serve
          image: {{ $own.image | default $defaults.image | default $.Values.image | quote }}
          args: {{ concat (list "bertsmith" "serve" $model) ($own.args | default list) | toJson }}
          env:
            - {name: BERTSMITH_HOST, value: 0.0.0.0}
            - {name: BERTSMITH_STORE, value: {{ include "bertsmith.store" $ | quote }}}
            {{- /* These keys alone: a pod that the public calls should not hold Prefect's. */}}
            {{- range list "BERTSMITH_API_KEY" "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_ENDPOINT_URL" "AWS_DEFAULT_REGION" }}
            - name: {{ . }}
              valueFrom: {secretKeyRef: {name: {{ $.Values.secret | quote }}, key: {{ . }}, optional: true}}
            {{- end }}
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          # The Service sends requests for a moment after a pod is told to stop.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{ $own.resources | default $defaults.resources | default (dict "requests" (dict "cpu" "2")) | toJson }}
          {{- include "bertsmith.confined" $.Values.store.volume.enabled | nindent 10 }}
      {{- include "bertsmith.volumes" $.Values.store.volume.enabled | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-{{ $name }}
spec:
  selector: {{- include "bertsmith.labels" $name | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: bertsmith-{{ $name }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: bertsmith-{{ $name }}}
  minReplicas: {{ $replicas.min }}
  maxReplicas: {{ $replicas.max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $replicas.cpuPercent }}}
{{- end }}
