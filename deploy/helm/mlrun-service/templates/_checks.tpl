{{/* What values.schema.json cannot say with a remedy. */}}
{{- define "mlrun.checks" -}}
{{- $blobs := .Values.blobStore }}
{{- $tls := .Values.tls }}

{{- if not .Values.image }}
  {{- fail "image: build deploy/Dockerfile, push it, and set image to its name." }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,51}$" .Release.Name) }}
  {{- fail "The release's name is also the Service's. Start it with a letter, and use at most 52 of a-z, 0-9 and '-'." }}
{{- end }}

{{- $namespaces := include "mlrun.runNamespaces" . | fromJsonArray }}
{{- if and .Values.runs.namespaces .Values.policy.projects }}
  {{- fail "runs.namespaces: policy.projects replaces it. List these namespaces there, under \"*\"." }}
{{- end }}
{{- if and (has .Release.Namespace $namespaces) (not .Values.runs.allowOwnNamespace) }}
  {{- fail (printf "Runs in %s, the service's own namespace, could mount its Secrets and data. Give runs.namespaces or policy.projects other namespaces, or set runs.allowOwnNamespace if every editor may be an admin." .Release.Namespace) }}
{{- end }}
{{- if gt (len (first $namespaces)) 63 }}
  {{- fail "runs.namespaces: the default name would be too long for a namespace. Name one." }}
{{- end }}

{{- if .Values.postgres.existingSecret }}
  {{- if not (or $blobs.url $blobs.existingClaim) }}
    {{- fail "blobStore: with postgres, pods keep no files. Set blobStore.url or blobStore.existingClaim." }}
  {{- end }}
  {{- if or .Values.sqlite.existingClaim .Values.sqlite.storageClass }}
    {{- fail "sqlite: it is not used with postgres. Remove the values of one of them." }}
  {{- end }}
{{- else if gt (int .Values.replicas) 1 }}
  {{- fail "replicas: SQLite allows one. For more, set postgres.existingSecret and blobStore." }}
{{- end }}
{{- if contains "://" (toString .Values.postgres.existingSecret) }}
  {{- fail "postgres.existingSecret: put the URL in a Secret, and give that Secret's name." }}
{{- end }}
{{- if and .Values.sqlite.existingClaim .Values.sqlite.storageClass }}
  {{- fail "sqlite.storageClass: an existing claim has its own. Remove it, or sqlite.existingClaim." }}
{{- end }}

{{- if and $blobs.url $blobs.existingClaim }}
  {{- fail "blobStore: give url or existingClaim, not both. To keep earlier files readable, mount the claim at /var/lib/mlrun-blobs with extraVolumes." }}
{{- end }}
{{- if and $blobs.url (not (regexMatch "^(s3|gs|az)://." $blobs.url)) }}
  {{- fail "blobStore.url: write s3://, gs:// or az://BUCKET/PREFIX. For a volume, set blobStore.existingClaim." }}
{{- end }}

{{- if and $tls.behindProxy (or $tls.existingSecret $tls.hosts) }}
  {{- fail "tls.behindProxy: the service then has no certificate. Remove it, or the other tls values." }}
{{- end }}
{{- if and $tls.existingSecret $tls.hosts }}
  {{- fail "tls.hosts: they are for a generated certificate. Put them in the certificate of tls.existingSecret." }}
{{- end }}
{{- if and $tls.publicAuthority (not $tls.existingSecret) }}
  {{- fail "tls.publicAuthority: name the certificate's Secret in tls.existingSecret." }}
{{- end }}
{{- range $tls.hosts }}
  {{- if not (regexMatch `^((\*\.)?[-.a-zA-Z0-9]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*)$` .) }}
    {{- fail (printf "tls.hosts: write %q as a bare name or address, with no scheme or port." .) }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "mlrun.labels" . | fromYaml }}
  {{- if hasKey ($.Values.podLabels | default dict) $label }}
    {{- fail (printf "podLabels: the chart sets %s. Remove it." $label) }}
  {{- end }}
{{- end }}

{{- /* Set in another way, these flags would get round the checks above. */}}
{{- $owners := dict
  "--namespace" "runs.namespaces" "--kubernetes-policy" "policy" "--backend" "policy"
  "--database" "postgres" "--advertise" "postgres" "--blob-store" "blobStore" "--data-dir" "sqlite"
  "--admin-token-file" "credentials" "--secret-key-file" "credentials"
  "--tls-cert" "tls" "--tls-key" "tls" "--tls-ca" "tls" "--behind-tls-proxy" "tls"
  "--listen" "service" "--metrics-listen" "service" "--log-format" "logFormat" }}
{{- range .Values.extraArgs }}
  {{- $flag := splitList "=" . | first }}
  {{- with get $owners $flag }}
    {{- fail (printf "extraArgs: the chart decides %s. Remove it, and see the value %s." $flag .) }}
  {{- end }}
{{- end }}
{{- range $variable := .Values.extraEnv }}
  {{- with get $owners (regexReplaceAll "^MLRUN_" (toString .name) "--" | replace "_" "-" | lower) }}
    {{- fail (printf "extraEnv: the chart decides %s. Remove it, and see the value %s." $variable.name .) }}
  {{- end }}
{{- end }}
{{- end }}
