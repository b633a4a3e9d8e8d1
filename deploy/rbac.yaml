# The least access with which mlrun-service runs jobs in a namespace:
#   kubectl apply --namespace NAMESPACE -f deploy/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlrun-service
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mlrun-service
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, watch, patch, delete]
  # A patch stops a pod without deleting its log.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Delivers code and collects outputs. Kubernetes checks `get`, and from 1.35 `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # These belong to an attempt's Jobs, and the cluster deletes them with the Jobs.
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [create]
  # Only events say that a quota or a missing volume holds a pod up.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mlrun-service
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mlrun-service
subjects:
  - kind: ServiceAccount
    name: mlrun-service
