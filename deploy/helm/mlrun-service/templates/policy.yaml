apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mlrun.metadata" (list . "-policy") | nindent 2 }}
data:
  policy.yaml: {{ toYaml (.Values.policy | default dict) | printf "%s\n" | toJson }}
