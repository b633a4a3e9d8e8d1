{{- define "mlrun.args" -}}
{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- $args := list
  "--backend=kubernetes"
  (print "--listen=" $any ":50051")
  (print "--metrics-listen=" $any ":9090")
  (print "--log-format=" .Values.logFormat)
  "--admin-token-file=/etc/mlrun/credentials/admin-token"
  "--secret-key-file=/etc/mlrun/credentials/secret-key"
  "--kubernetes-policy=/etc/mlrun/policy/policy.yaml" }}
{{- range include "mlrun.runNamespaces" . | fromJsonArray }}
  {{- $args = append $args (print "--namespace=" .) }}
{{- end }}
{{- if .Values.tls.behindProxy }}
  {{- $args = append $args "--behind-tls-proxy" }}
{{- else }}
  {{- $args = concat $args (list "--tls-cert=/etc/mlrun/tls/tls.crt" "--tls-key=/etc/mlrun/tls/tls.key") }}
  {{- if .Values.postgres.existingSecret }}
    {{- $authority := .Values.tls.publicAuthority | ternary "/etc/ssl/certs/ca-certificates.crt" "/etc/mlrun/tls/ca.crt" }}
    {{- $args = append $args (print "--tls-ca=" $authority) }}
  {{- end }}
{{- end }}
{{- if .Values.blobStore.url }}
  {{- $args = append $args (print "--blob-store=" .Values.blobStore.url) }}
{{- else if .Values.blobStore.existingClaim }}
  {{- $args = append $args "--blob-store=file:///var/lib/mlrun-blobs/objects" }}
{{- end }}
{{- include "mlrun.literal" (concat $args (.Values.extraArgs | default list)) }}
{{- end }}

{{- define "mlrun.container" -}}
name: service
image: {{ toJson .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- with .Values.command }}
command: {{ include "mlrun.literal" . }}
{{- end }}
args:
  {{- include "mlrun.args" . | fromJsonArray | toYaml | nindent 2 }}
env:
  # Below the volume's root, which the service does not own and so cannot make private.
  - name: MLRUN_DATA_DIR
    value: /var/lib/mlrun/data
  {{- if .Values.postgres.existingSecret }}
  - name: MLRUN_DATABASE
    valueFrom:
      secretKeyRef:
        name: {{ toJson .Values.postgres.existingSecret }}
        key: {{ toJson .Values.postgres.key }}
  - name: POD_IP
    valueFrom:
      fieldRef:
        fieldPath: status.podIP
  - name: MLRUN_ADVERTISE
    value: "{{ .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:50051"
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ if .value }}{{ include "mlrun.literal" . }}{{ else }}{{ toJson . }}{{ end }}
  {{- end }}
{{- with .Values.blobStore.existingSecret }}
envFrom:
  - secretRef:
      name: {{ toJson . }}
{{- end }}
ports:
  - {name: grpc, containerPort: 50051}
  - {name: metrics, containerPort: 9090}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  # Longer than a takeover, during which a replica holds calls for the next leader.
  failureThreshold: 8
{{- if .Values.postgres.existingSecret }}
# Keeps answering until the nodes have taken the pod out of the Service.
lifecycle:
  preStop:
    exec:
      command: [sleep, "3"]
{{- end }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: data, mountPath: /var/lib/mlrun}
  - {name: tmp, mountPath: /tmp}
  - {name: credentials, mountPath: /etc/mlrun/credentials, readOnly: true}
  - {name: policy, mountPath: /etc/mlrun/policy, readOnly: true}
  {{- if not .Values.tls.behindProxy }}
  - {name: tls, mountPath: /etc/mlrun/tls, readOnly: true}
  {{- end }}
  {{- if .Values.blobStore.existingClaim }}
  - {name: blobs, mountPath: /var/lib/mlrun-blobs}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "mlrun.volumes" -}}
- name: data
  {{- if .Values.postgres.existingSecret }}
  emptyDir: {}
  {{- else }}
  persistentVolumeClaim:
    claimName: {{ .Values.sqlite.existingClaim | default (print .Release.Name "-data") | toJson }}
  {{- end }}
- name: tmp
  emptyDir: {}
- name: credentials
  secret:
    secretName: {{ include "mlrun.credentialsSecret" . | toJson }}
- name: policy
  configMap:
    name: {{ print .Release.Name "-policy" | toJson }}
{{- if not .Values.tls.behindProxy }}
- name: tls
  secret:
    secretName: {{ include "mlrun.tlsSecret" . | toJson }}
    {{- if not .Values.tls.existingSecret }}
    # Not the authority's key.
    items:
      - {key: tls.crt, path: tls.crt}
      - {key: tls.key, path: tls.key}
      - {key: ca.crt, path: ca.crt}
    {{- end }}
{{- end }}
{{- with .Values.blobStore.existingClaim }}
- name: blobs
  persistentVolumeClaim:
    claimName: {{ toJson . }}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "mlrun.pod" -}}
metadata:
  labels:
    {{- include "mlrun.labels" . | nindent 4 }}
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    # The service reads these when it starts, so a change must replace the pods.
    checksum/settings: {{ list .Values.policy (include "mlrun.hosts" .) | toJson | sha256sum | quote }}
    {{- with .Values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  serviceAccountName: {{ toJson .Release.Name }}
  # A Service named mlrun-something would otherwise set MLRUN_* variables.
  enableServiceLinks: false
  securityContext: {{ toJson .Values.podSecurityContext }}
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if .Values.postgres.existingSecret }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "mlrun.selector" . | nindent 10 }}
  {{- end }}
  containers:
    - {{ include "mlrun.container" . | indent 6 | trim }}
  volumes:
    {{- include "mlrun.volumes" . | nindent 4 }}
{{- end }}
