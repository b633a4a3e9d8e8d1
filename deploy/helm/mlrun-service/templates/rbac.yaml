apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "mlrun.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- /* Releases of one name in two namespaces may share a namespace for runs. */}}
{{- $name := print .Release.Name "." .Release.Namespace | toJson }}
{{- range include "mlrun.runNamespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ toJson . }}
  labels:
    {{- include "mlrun.labels" $ | nindent 4 }}
# Those of deploy/rbac.yaml, which says what each is for.
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ toJson . }}
  labels:
    {{- include "mlrun.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ toJson $.Release.Name }}
    namespace: {{ toJson $.Release.Namespace }}
{{- end }}
