# docs/deploy.md describes each value.

# Required: the image that you built from deploy/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
command: []

runs:
  # The default is the release's namespace with "-runs" added.
  namespaces: []
  createNamespaces: true
  # Runs there could mount the service's Secrets and data, so every editor would be an admin.
  allowOwnNamespace: false

# The Kubernetes policy of docs/kubernetes.md.
policy: {}

# More than one needs postgres.
replicas: 1

sqlite:
  size: 50Gi
  storageClass: ""
  existingClaim: ""

postgres:
  # Holds postgresql://USER:PASSWORD@HOST/NAME. Setting it turns SQLite off.
  existingSecret: ""
  key: url

blobStore:
  url: ""
  # Its keys become variables, such as AWS_ACCESS_KEY_ID.
  existingSecret: ""
  # A ReadWriteMany claim, in place of a url.
  existingClaim: ""

credentials:
  # With the keys admin-token and secret-key. The default is to generate them.
  existingSecret: ""

tls:
  # With the keys tls.crt, tls.key and ca.crt. The default is to generate them.
  existingSecret: ""
  # The existing certificate is from a public authority, and comes with no ca.crt.
  publicAuthority: false
  # More names and addresses for the generated certificate.
  hosts: []
  behindProxy: false

service:
  type: ClusterIP
  port: 50051
  annotations: {}

serviceAccount:
  annotations: {}

# Set it if pods' first address is IPv6.
ipv6: false
clusterDomain: cluster.local
logFormat: json

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests:
    cpu: 250m
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
