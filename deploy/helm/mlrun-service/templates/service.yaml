# The metrics port takes no token, so it is left out: a load balancer would publish it.
apiVersion: v1
kind: Service
metadata:
  {{- include "mlrun.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "mlrun.selector" . | nindent 4 }}
  ports:
    - name: {{ .Values.tls.behindProxy | ternary "grpc" "tls" }}
      port: {{ int .Values.service.port }}
      targetPort: grpc
      {{- if .Values.tls.behindProxy }}
      appProtocol: kubernetes.io/h2c
      {{- end }}
