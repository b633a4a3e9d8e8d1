{{- if not (or .Values.tls.existingSecret .Values.tls.behindProxy) }}
{{- $days := 3650 }}
{{- $hosts := include "mlrun.hosts" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "mlrun.tlsSecret" .) }}
{{- $data := $kept.data }}
{{- /* New hosts get a new certificate from the same authority, which clients already trust. */}}
{{- if ne $hosts (dig "metadata" "annotations" "mlrun-service/hosts" "" $kept) }}
  {{- $authority := "" }}
  {{- if $kept }}
    {{- if not (hasKey $data "ca.key") }}
      {{- fail (printf "The Secret %s is not the chart's. Name it in tls.existingSecret, or delete it." $kept.metadata.name) }}
    {{- end }}
    {{- $authority = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
  {{- else }}
    {{- $authority = genCA (print .Release.Name " authority") $days }}
  {{- end }}
  {{- $addresses := list }}
  {{- $names := list }}
  {{- range fromJsonArray $hosts }}
    {{- if regexMatch "^[0-9.]+$|:" . }}
      {{- $addresses = append $addresses . }}
    {{- else }}
      {{- $names = append $names . }}
    {{- end }}
  {{- end }}
  {{- $leaf := genSignedCert .Release.Name $addresses $names $days $authority }}
  {{- $data = dict
    "ca.crt" (b64enc $authority.Cert) "ca.key" (b64enc $authority.Key)
    "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "mlrun.metadata" (list . "-tls") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    mlrun-service/hosts: {{ toJson $hosts }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
