{{- /* Creates the pools and deployments on the chart's own server, after each install or upgrade. */}}
{{- if (.Values.server).enabled }}
{{- $api := include "bertsmith.apiUrl" . }}
{{- $shared := ternary (dict "shared_folder" "/shared") dict .Values.store.volume.enabled }}
{{- $cluster := dict "namespace" .Release.Namespace "secret" .Values.secret "api_url" $api }}
{{- $_ := set $cluster "gke" (contains "gke" .Capabilities.KubeVersion.Version) }}
{{- $pools := dict "local" (merge (dict "remote_worker" true) $shared) }}
{{- range $pool, $enabled := .Values.pools }}
{{- if $enabled }}
{{- $_ := set $pools $pool (ternary dict (merge dict $cluster $shared) (eq $pool "vertex")) }}
{{- end }}
{{- end }}
{{- range $pool, $_ := .Values.server.pools }}
{{- if not (hasKey $pools $pool) }}
{{- fail (printf "server.pools.%s: there is no such pool, or pools.%s is not true." $pool $pool) }}
{{- end }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: bertsmith-setup
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3 # a worker that starts now creates its pool too
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: bertsmith-parent
      {{- include "bertsmith.podSecurity" . | nindent 6 }}
      # One after another, since each also writes the parents' pool.
      initContainers:
        - name: wait
          image: {{ include "bertsmith.image" . }}
          args:
            - python
            - -c
            - |
              import httpx, sys, tenacity
              retry = tenacity.Retrying(wait=tenacity.wait_fixed(2), stop=tenacity.stop_after_delay(900))
              retry(lambda: httpx.get(sys.argv[1], trust_env=False).raise_for_status())
            - {{ $api }}/health
          {{- include "bertsmith.confined" false | nindent 10 }}
        {{- range $pool, $settings := $pools }}
        - name: {{ $pool }}
          image: {{ include "bertsmith.image" $ }}
          args:
            - bertsmith
            - deploy
            - --pool={{ $pool }}
            {{- range $name, $value := mergeOverwrite dict $settings (get $.Values.server.pools $pool | default dict) }}
            - {{ printf "--var=%s=%s" $name (toJson $value) | quote }}
            {{- end }}
          env: [{name: PREFECT_API_URL, value: {{ $api | quote }}}]
          {{- include "bertsmith.secrets" $ | nindent 10 }}
          {{- include "bertsmith.confined" false | nindent 10 }}
        {{- end }}
      containers:
        - name: done
          image: {{ include "bertsmith.image" . }}
          args: [bertsmith, --version]
          {{- include "bertsmith.confined" false | nindent 10 }}
      {{- include "bertsmith.volumes" false | nindent 6 }}
{{- end }}
