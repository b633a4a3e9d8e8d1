{{/* Values reach manifests through toJson or toYaml, so that text stays text. */}}

{{- define "mlrun.selector" -}}
app.kubernetes.io/name: mlrun-service
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{- define "mlrun.labels" -}}
{{ include "mlrun.selector" . }}
app.kubernetes.io/version: {{ toJson .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ NAME_SUFFIX). */}}
{{- define "mlrun.metadata" -}}
{{- $root := first . -}}
name: {{ print $root.Release.Name (last .) | toJson }}
namespace: {{ toJson $root.Release.Namespace }}
labels:
  {{- include "mlrun.labels" $root | nindent 2 }}
{{- end }}

{{- define "mlrun.credentialsSecret" -}}
{{ .Values.credentials.existingSecret | default (print .Release.Name "-credentials") }}
{{- end }}

{{- define "mlrun.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (print .Release.Name "-tls") }}
{{- end }}

{{/* A JSON list of every namespace that runs may use. */}}
{{- define "mlrun.runNamespaces" -}}
{{- $all := .Values.runs.namespaces | default list }}
{{- range .Values.policy.projects }}
  {{- $all = concat $all . }}
{{- end }}
{{- $all | uniq | default (list (print .Release.Namespace "-runs")) | toJson }}
{{- end }}

{{/* A JSON list of the generated certificate's names. Replicas call each other by the first. */}}
{{- define "mlrun.hosts" -}}
{{- $short := print .Release.Name "." .Release.Namespace }}
{{- $own := list (print $short ".svc") (print $short ".svc." .Values.clusterDomain) $short .Release.Name }}
{{- concat $own (list "localhost" "127.0.0.1") (.Values.tls.hosts | default list) | uniq | toJson }}
{{- end }}

{{/* A list of words as JSON. Kubernetes would expand $(NAME) in them, and turns $$ into $. */}}
{{- define "mlrun.literal" -}}
{{ toJson . | replace "$" "$$" }}
{{- end }}
