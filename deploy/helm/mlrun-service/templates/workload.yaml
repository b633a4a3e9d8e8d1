{{- include "mlrun.checks" . }}
apiVersion: apps/v1
kind: {{ if .Values.postgres.existingSecret }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  {{- include "mlrun.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if .Values.postgres.existingSecret }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  # Unlike a Deployment, a StatefulSet starts no pod until the one that it replaces is gone.
  serviceName: {{ toJson .Release.Name }}
  # By default, an upgrade could not replace a pod that never became ready.
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels:
      {{- include "mlrun.selector" . | nindent 6 }}
  template:
    {{- include "mlrun.pod" . | nindent 4 }}
