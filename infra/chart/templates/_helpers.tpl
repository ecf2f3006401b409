{{- define "bertsmith.labels" -}}
app.kubernetes.io/name: bertsmith
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "bertsmith.image" -}}
{{ required "Set image to the CPU image that `bertsmith deploy --pool local --build` pushed." .Values.image | quote }}
{{- end }}

{{- define "bertsmith.store" -}}
{{- if eq (empty .Values.store.bucket) (not .Values.store.volume.enabled) -}}
{{- fail "Set either store.bucket or store.volume.enabled." -}}
{{- else if hasPrefix "s3://" .Values.store.bucket -}}
{{ trimSuffix "/" .Values.store.bucket }}/store
{{- else if .Values.store.bucket -}}
gs://{{ trimPrefix "gs://" .Values.store.bucket }}/store
{{- else -}}
/shared/store
{{- end -}}
{{- end }}

{{- define "bertsmith.podSecurity" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "bertsmith.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* For a container of the CPU image. Its argument says whether the store is mounted too. */}}
{{- define "bertsmith.confined" -}}
{{ include "bertsmith.containerSecurity" . }}
  readOnlyRootFilesystem: true
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: home, mountPath: /home/bertsmith}
  {{- if . }}
  - {name: shared, mountPath: /shared}
  {{- end }}
{{- end }}

{{- define "bertsmith.volumes" -}}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: home, emptyDir: {}}
  {{- if . }}
  - {name: shared, persistentVolumeClaim: {claimName: bertsmith-store}}
  {{- end }}
{{- end }}

{{- /* Newer values are read in parentheses: `helm upgrade --reuse-values` gives them no default. */}}
{{- define "bertsmith.apiUrl" -}}
{{- if and .Values.apiUrl (.Values.server).enabled -}}
{{- fail "Set either apiUrl or server.enabled, not both." -}}
{{- else if (.Values.server).enabled -}}
http://bertsmith-server:4200/api
{{- else -}}
{{ required "Set apiUrl to your Prefect server's API, or server.enabled=true." .Values.apiUrl }}
{{- end -}}
{{- end }}

{{- define "bertsmith.secrets" -}}
envFrom:
  {{- if (.Values.server).enabled }}
  - secretRef: {name: bertsmith-login}
  {{- end }}
  - secretRef: {name: {{ .Values.secret | quote }}, optional: true}
{{- end }}
