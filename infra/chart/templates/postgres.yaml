{{- if (.Values.server).enabled }}
{{- $earlier := ((lookup "v1" "Secret" .Release.Namespace "bertsmith-postgres").data).password }}
apiVersion: v1
kind: Secret
metadata:
  name: bertsmith-postgres
  # The volume outlives the release, and its database knows only this password.
  annotations: {helm.sh/resource-policy: keep}
data:
  password: {{ $earlier | default (randAlphaNum 32 | b64enc) | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bertsmith-postgres
spec:
  serviceName: bertsmith-postgres
  selector:
    matchLabels: {{- include "bertsmith.labels" "postgres" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bertsmith.labels" "postgres" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's `postgres`
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: {{ .Values.server.postgres.image | quote }}
          env:
            - {name: POSTGRES_USER, value: prefect}
            - {name: POSTGRES_DB, value: prefect}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: bertsmith-postgres, key: password}}
            # initdb refuses a volume's top folder, which has lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports: [{containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=prefect]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          {{- include "bertsmith.containerSecurity" . | nindent 10 }}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.server.postgres.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.server.postgres.size | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-postgres
spec:
  selector: {{- include "bertsmith.labels" "postgres" | nindent 4 }}
  ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bertsmith-postgres
spec:
  podSelector:
    matchLabels: {{- include "bertsmith.labels" "postgres" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "bertsmith.labels" "server" | nindent 14 }}
{{- end }}
