{{- if not .Values.credentials.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "mlrun.credentialsSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mlrun.metadata" (list . "-credentials") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
# `helm template` cannot look the key up and makes a new one, which would lose runs' secrets.
immutable: true
data:
  {{- if $kept }}
  {{- toYaml $kept.data | nindent 2 }}
  {{- else }}
  admin-token: {{ print "mlrun_" (randAlphaNum 43) | b64enc | quote }}
  secret-key: {{ randAlphaNum 43 | b64enc | quote }}
  {{- end }}
{{- end }}
