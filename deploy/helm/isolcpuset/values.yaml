image:
  # Built from the Containerfile, and pushed where the nodes can pull it.
  repository: localhost/isolcpuset
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Make the release's namespace. For rendered manifests; with Helm, use --create-namespace.
createNamespace: false

# The admission policies: only the binder writes an allocation, and an agent keeps to its node.
policy: true

# Put back the nodes that are labelled isolcpuset.io/enabled=false.
reset: false

# A Job for each of these nodes, which tests all of its free isolated CPUs, and fails on a stall.
jitter:
  nodes: []
  max: 20us
  seconds: 3600
  # Keep the jail busy meanwhile, which slows the node's other pods.
  load: true
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# The pod of daemon, agent and hook, on each node labelled isolcpuset.io/enabled=true.
node:
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
  # The class of NVIDIA's runtime, unless that is the default: the hook gets NVML from it.
  runtimeClassName: ""
  podAnnotations: {}
  maxUnavailable: 10%

daemon:
  # The settings of docs/reference/settings.md, such as {isolated: 4-15}. Give hostGroup as a number.
  # The release's namespace is added to gpuNamespaces. {handover: false} leaves out the NRI mount.
  # A node that runs the systemd unit keeps its own.
  config: {}
  resources:
    requests: {cpu: 50m, memory: 96Mi}

# Enabled nodes with settings of their own. Each pool has a DaemonSet node-NAME. A node goes to the
# first pool that it matches, and else to the DaemonSet `node`.
pools: []
#  - name: gpu
#    nodeSelector: {example.com/kind: gpu}  # as well as node.nodeSelector
#    isolated: 8-63                         # short for config.isolated
#    config: {liftQuota: true}              # over daemon.config, key by key
#    runtimeClassName: nvidia               # in place of node.runtimeClassName, even if ""
#    tolerations: [{operator: Exists}]      # in place of node.tolerations
#    hookExtraArgs: [--exclude-nic, "eno*"] # after hook.extraArgs

agent:
  # Metrics and probes, on the node's network. 0.0.0.0 lets Prometheus in, and "" over IPv6 too.
  address: 127.0.0.1
  port: 9846
  # The kubelet's. The agent reads which plugins it has, and keeps it from zeroing our resources.
  devicePluginsDir: /var/lib/kubelet/device-plugins
  # Keep a NodeResourceTopology for each node. The kind must exist, and have no other writer there.
  nodeResourceTopology: false
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 512Mi}

hook:
  # node: label the Node directly. nodeFeature or featuresDir: leave that to NFD.
  publish: node
  nfdNamespace: node-feature-discovery
  featuresDir: /etc/kubernetes/node-feature-discovery/features.d
  # Reading a PCIe port's ACS setting takes root with CAP_SYS_ADMIN.
  readAcs: false
  # Such as [--exclude-nic, "eno*"].
  extraArgs: []
  env:
    NVIDIA_VISIBLE_DEVICES: all
    NVIDIA_DRIVER_CAPABILITIES: utility
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 512Mi}

binder:
  replicas: 2
  # The settings of docs/reference/settings.md. The agents and the webhook
  # follow its gpuResource and countedOnly.
  config: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

webhook:
  enabled: false
  replicas: 2
  # As in volcano-admission.conf.
  resourceGroups: []
  tls:
    # A kubernetes.io/tls Secret for webhook.NAMESPACE.svc. Empty: the chart makes one, and keeps it.
    secretName: ""
    # With secretName: the PEM of its authority, or an annotation that has it injected.
    caBundle: ""
    annotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}

extender:
  enabled: false
  # The variables of docs/reference/extender.md, such as {POLICY_OBJECTIVE: CONSOLIDATE}.
  env: {}
  # A fixed address, since kube-scheduler seldom has cluster DNS.
  clusterIP: ""
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
