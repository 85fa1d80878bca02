image:
  # `scripts/release` builds it. Push it to a registry of your own, and name that here.
  repository: localhost/bulkhead-installer
  # The chart's version, if this is empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The nodes that are to run agents.
nodeSelector: {}
tolerations: []

# Only pods in these namespaces may ask for the RuntimeClass. With none listed, any pod may.
namespaces: []

# The text of /etc/bulkhead/host.toml.
hostPolicy: ""

# What each agent gets as its /etc/bulkhead: the texts of policy.toml (the ceilings), catalog.toml and servers.toml.
agents:
  default: {}
  # The same for each namespace that differs. It takes the place of `default` as a whole.
  namespaces: {}

# Where the programs go on a node.
folder: /opt/bulkhead
# containerd, k3s or cri-o. If this is empty, it is the one that each node reports.
engine: ""
# The engine's file of settings, if that is not the usual one.
engineConfig: ""

metrics:
  port: 9847
  # The `from` of a NetworkPolicy. With none listed, any pod can read the names of the node's pods and servers.
  allowFrom: []
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  operator: false
  # The labels by which your Prometheus selects those.
  labels: {}
  # A ConfigMap that Grafana's sidecar finds.
  dashboard: false
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# With a high one, the chart's pods get a place on a node that is full.
priorityClassName: ""
