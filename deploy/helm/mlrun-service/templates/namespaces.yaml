{{- if .Values.runs.createNamespaces }}
{{- range without (include "mlrun.runNamespaces" . | fromJsonArray) .Release.Namespace }}
{{- $found := lookup "v1" "Namespace" "" . }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $ours := and
  (eq (get $owner "meta.helm.sh/release-name") $.Release.Name)
  (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $found) $ours }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ toJson . }}
  annotations:
    # People keep their data and checkpoints in it.
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
{{- end }}
