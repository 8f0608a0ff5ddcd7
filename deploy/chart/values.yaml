# docs/install.md explains each value.

image:
  # No image is published: push your own with `make push`.
  repository: bootc-rollout
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# For the image above, as [{name: ...}]. A pool names the Secret for its OS image itself.
imagePullSecrets: []

# Other namespaces whose Secrets a pool may name.
pullSecretNamespaces: []

crd:
  # false: you apply deploy/crd.yaml, and the coordinator has no rights on CRDs.
  install: true
admissionPolicies:
  # Without them, every agent can change every Node.
  enabled: true
  # Without this one, every agent can evict every pod. It slows everyone's evictions in a namespace of many pods.
  evictions: true
namespace:
  # For `helm template`. `helm install` needs the namespace to exist already.
  create: false

# standalone: everything. managed: all but the coordinator. management: only the
# coordinator, for another cluster.
mode: standalone
management:
  kubeconfigSecret: {name: "", key: kubeconfig}
  managedNamespace: bootc-system

# For the coordinator's lookups. Hosts pull by their own configuration.
registry:
  # Such as {registry.example: mirror.example/cache}.
  mirrors: {}
  allowInsecure: false
  # Trusted besides the public CAs: PEM text, a ConfigMap of PEM files, or both.
  extraCAs: {pem: "", configMap: ""}
  proxy: {httpsProxy: "", httpProxy: "", noProxy: ""}
  # Such as {registry.example: /helpers/docker-credential-ecr-login}. The image has none; mount yours.
  credentialHelpers: {}
  # The text of a trusted_root.json, for keyless signatures. Empty: the public instance's, as of this release.
  sigstoreTrustedRoot: ""

logFormat: text

# See docs/monitoring.md. The labels are for the selectors of your Prometheus and Grafana.
monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

agent:
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  # It must start on a gated node, and stay on one that is tainted in any way.
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
  # Dead nodes count against it, so any lower value can stall an upgrade.
  maxUnavailable: 100%
  # On the host's loopback.
  probePort: 9471
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    # `bootc status` runs as its child; pulls do not.
    limits: {memory: 128Mi}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

coordinator:
  replicas: 2
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  # Besides the gate. Never tolerate a cordon: the pod would come back to the node that evicts it.
  tolerations: []
  priorityClassName: system-cluster-critical
  # Default: the node's resolver, which works while the cluster's DNS waits behind the gate.
  dnsPolicy: ClusterFirst
  # null where the platform assigns the user.
  runAsUser: 65532
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  # These bring in a credential helper, and the cloud identity that it uses.
  initContainers: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  serviceAccountAnnotations: {}
