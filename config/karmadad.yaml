# Settings for karmadad. Apart from `host`, `members` and `deletionGuard`, these are defaults, and can be left out.
# Paths are relative to this file. Durations are written as 250ms, 10s or 1m30s. See docs/reference/configuration.md.

# The API server that holds the templates and policies.
host:
  kubeconfig: host.kubeconfig
  # context: my-host            # instead of the kubeconfig's current context
  # In place of a kubeconfig, one of:
  # inCluster: true             # the cluster that this pod runs in
  # embedded: {stateDir: state} # a host that karmadad runs itself

# The clusters that run the workloads. Any Cluster object with a secretRef is a member too.
members:
  - name: member1
    kubeconfig: members.kubeconfig
    context: member1
  - name: member2
    kubeconfig: members.kubeconfig
    context: member2
    labels: {environment: production}
    provider: aws
    region: eu-west-1
    zones: [eu-west-1a, eu-west-1b]
    # failover: {after: 20m}    # in place of the fleet's, as for a control plane that is away during upgrades

fleet: default                  # stamped on member objects as their owner
listen: 127.0.0.1:8080          # /metrics, /healthz and /readyz; "" turns them off
proxyFromEnvironment: false     # whether HTTPS_PROXY and NO_PROXY count, as they do for kubectl

health:
  interval: 10s                 # between probes of a member
  timeout: 5s                   # for one probe
  failureThreshold: 30s         # of failed probes before a member is not ready
  successThreshold: 30s         # of good probes before it is ready again

failover:
  after: 60s                    # of silence before a member loses its share of divided workloads
  evictionRate: 0.5             # evictions per second; 0 stops them
  gracefulTimeout: 10m          # for an evicted copy's replacement to become healthy

deletionGuard:                  # it is off without this key; these are its defaults
  threshold: 50                 # templates that may lose copies within the window
  window: 1m
  hold: 10m                     # for which further removals are then held; "forever" waits for an operator

notifications: []               # webhooks to tell of rollouts, outages and held deletions; for example:
# - urlFile: slack-url          # a file that holds the URL; or `url`
#   format: slack               # or json
#   events: [RolloutFailed]     # all, if this is left out

# gateway:                      # one Kubernetes API for the whole fleet; it is off without this key
#   listen: 127.0.0.1:8443
#   certFile: tls.crt           # an embedded host needs neither
#   keyFile: tls.key

scheduler:
  name: default-scheduler       # the schedulerName of the policies to schedule
  estimator: true               # count room node by node
  cooldown: 5m                  # after a workload's move, before its stuck replicas are descheduled
  minInterval: 10s              # between a workload's retries when room changes; never delays an edit
  deschedulerInterval: 2m       # between searches for replicas that fit on no node
  unschedulableThreshold: 5m    # that a pod must be unschedulable before its replica moves
  assumeFor: 5m                 # that room stays reserved for replicas whose pods have not appeared

services:                       # across clusters
  minInterval: 200ms            # between writes of one Service's endpoints to one member
  countInterval: 30s            # that a status waits if only its counts have changed
  withdrawAfter: 1m             # of silence, after which a member's endpoints are withdrawn
  drainDelay: 2s                # from the withdrawal of a workload's endpoints to its removal
  drainTimeout: 1m              # the longest that a removal waits for that

autoscaling:                    # FederatedHPAs
  syncPeriod: 15s               # between readings of the members' metrics
  timeout: 5s                   # for a member to answer
  tolerance: 0.1                # the fraction by which a metric may miss its target
  downscaleStabilization: 5m    # that fewer replicas must be called for before any goes
  cpuInitializationPeriod: 5m   # after a pod starts, its CPU counts only once it is ready
  initialReadinessDelay: 30s    # a pod that last turned unready this soon has never been ready

skip:                           # never propagated
  namespaces: ["kube-.*"]       # regular expressions for the whole name
  apis: []                      # GROUP, GROUP/VERSION, GROUP/VERSION/Kind or v1/Kind

concurrency:
  host: 16                      # reconciles at once in each of the host's queues
  member: 8                     # reconciles at once for each member

timers:
  resync: 10m                   # between fresh lists of everything; one that finds no change writes nothing
  statusDelay: 250ms            # to gather status changes into one write
  overrideSettle: 2s            # that a deleted override policy still applies, in case its propagation policy is going too
  firstContact: 5s              # that scheduling waits for a member that has not answered yet
  discovery: 30s                # between reads of the kinds that an API server serves
  maxBackoff: 1m                # the longest wait between retries
  leaveTimeout: 1m              # before a leaving member that does not answer is let go
  requestTimeout: 30s           # for one API request

leaderElection:
  enabled: true
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

log:
  format: text                  # or json
  level: info                   # debug, info, warning or error

tracing:
  endpoint: ""                  # an OTLP/HTTP receiver, such as http://127.0.0.1:4318

featureGates: {}                # all but FederatedQuotaEnforcement are on; for example {Failover: false}
plugins: []                     # Python modules that register hooks and division strategies
