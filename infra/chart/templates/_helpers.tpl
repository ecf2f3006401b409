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

{{- define "bertsmith.sharedMount" -}}
{{- if .Values.store.volume.enabled -}}
volumeMounts: [{name: shared, mountPath: /shared}]
{{- end -}}
{{- end }}

{{- define "bertsmith.sharedVolume" -}}
{{- if .Values.store.volume.enabled -}}
volumes: [{name: shared, persistentVolumeClaim: {claimName: bertsmith-store}}]
{{- end -}}
{{- end }}
