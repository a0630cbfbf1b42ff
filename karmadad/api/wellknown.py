"""The keys of the labels, annotations, finalizers and taints that several parts of karmadad read or write."""

# Labels that tie objects together by permanent id.
POLICY_ID = "propagationpolicy.karmada.io/permanent-id"
CLUSTER_POLICY_ID = "clusterpropagationpolicy.karmada.io/permanent-id"
BINDING_ID = "resourcebinding.karmada.io/permanent-id"
CLUSTER_BINDING_ID = "clusterresourcebinding.karmada.io/permanent-id"
WORK_ID = "work.karmada.io/permanent-id"
DEPENDED_BY_PREFIX = "resourcebinding.karmada.io/depended-by-"

# Labels that say whose an object is.
MANAGED = "karmada.io/managed"
SYSTEM = "karmada.io/system"
CLAIMED_BY = "resourcetemplate.karmada.io/claimed-by"
REPORT = "karmadad.io/report"  # "true": an agent wrote this Work to tell the daemon something, and nobody applies it

# Labels that users set.
SKIP_AUTO_PROPAGATION = "namespace.karmada.io/skip-auto-propagation"
RETAIN_REPLICAS = "resourcetemplate.karmada.io/retain-replicas"
DELETION_PROTECTED = "resourcetemplate.karmada.io/deletion-protected"
ACTS_ON_HOST = "karmadad.io/acts-on-host"  # "true": this webhook, APIService or admission policy is meant for the host

# Annotations on templates and bindings.
POLICY_NAMESPACE = "propagationpolicy.karmada.io/namespace"
POLICY_NAME = "propagationpolicy.karmada.io/name"
CLUSTER_POLICY_NAME = "clusterpropagationpolicy.karmada.io/name"
APPLIED_PLACEMENT = "policy.karmada.io/applied-placement"
DEPENDENCIES = "resourcebinding.karmada.io/dependencies"

# Annotations on Works and member objects.
BINDING_NAMESPACE = "resourcebinding.karmada.io/namespace"
BINDING_NAME = "resourcebinding.karmada.io/name"
CLUSTER_BINDING_NAME = "clusterresourcebinding.karmada.io/name"
APPLIED_OVERRIDES = "policy.karmada.io/applied-overrides"
APPLIED_CLUSTER_OVERRIDES = "policy.karmada.io/applied-cluster-overrides"
CONFLICT_RESOLUTION = "work.karmada.io/conflict-resolution"
WORK_NAMESPACE = "work.karmada.io/namespace"
WORK_NAME = "work.karmada.io/name"
TEMPLATE_UID = "resourcetemplate.karmada.io/uid"
TEMPLATE_GENERATION = "resourcetemplate.karmada.io/generation"
MANAGED_LABELS = "resourcetemplate.karmada.io/managed-labels"
MANAGED_ANNOTATIONS = "resourcetemplate.karmada.io/managed-annotations"

# karmadad's own annotations on member objects.
OWN_PREFIX = "karmadad.io/"
FLEET = "karmadad.io/fleet"  # the fleet that owns the object
HASH = "karmadad.io/hash"  # of the manifest that was applied
REVISION = "karmadad.io/revision"  # orders manifests, so that an older one is never applied
RELEASED = "karmadad.io/released"  # ServiceExport: it came from the host, though it is not managed any more
CREATED = "karmadad.io/created"  # karmadad made the object, and did not adopt it

# karmadad's own annotations on the host.
DEFINITIONS_VERSION = "karmadad.io/definitions-version"  # CRD, admission policy: no older one replaces it
LAZY_DIGEST = "karmadad.io/lazy-digest"  # template, binding: the content that a Lazy policy waits to see changed
HELD = "karmadad.io/held"  # binding, Work: why the copy no longer follows its template
PRESERVED_ON = "karmadad.io/preserved-on"  # a dependency's binding: the clusters where a released copy uses it
DEPARTURE = "karmadad.io/departure"  # Work: its objects are to be removed, and how
FOREGROUND = "karmadad.io/foreground"  # Work: its removal ends only when the objects and their dependents are gone
ROLLOUT = "karmadad.io/rollout"  # binding, policy: where its staged rollout stands
RETAINED = "karmadad.io/retained"  # binding: its template is deleted, but its policy's rollout still needs the object
ROLLOUT_REVISION = "karmadad.io/rollout-revision"  # Work: the revision of that rollout which it was rendered from
OMITTED_DEFAULTS = "karmadad.io/omitted-defaults"  # Work: the host's defaults that its member has no field for
REVISION_OF = "karmadad.io/revision-of"  # a label on the Secret that stores such a revision
REVISION_OF_POLICY = "karmadad.io/revision-of-policy"  # the same, for a revision of a whole policy
FROM_FILE = "karmadad.io/from-file"  # Cluster: it is listed in the config file; the value lists the labels set there
FILE_FIELDS = "karmadad.io/file-fields"  # Cluster: the fields of its spec that the config file sets, and "failover"
AGENT = "karmadad.io/agent"  # Cluster: the agent whose file lists it, by the first member in that file
CREDENTIALS_EXPIRE = "karmadad.io/credentials-expire"  # Cluster: when its agent's token for the host expires
TOKEN_ID = "karmadad.io/token-id"  # an agent's ServiceAccount: the token that it was registered with
TOKEN_CLAIM = "karmadad.io/token-claim"  # that token's Secret: a hash of the claim that has spent it
UNLISTED = "karmadad.io/unlisted"  # Cluster: it has gone missing from the config file, and is cordoned and held
MEMBER_ID = "karmadad.io/member-id"  # Cluster: the UID of its kube-system namespace at first contact
FAILOVER_AFTER = "karmadad.io/failover-after"  # Cluster: a duration that takes the place of `failover.after`
POLICY_TAINTS = "karmadad.io/policy-taints"  # Cluster: the taints that ClusterTaintPolicies added
PAUSED = "karmadad.io/paused"  # Cluster, or the karmada-system Namespace for all: no member is written to
DELETION_HOLD = "karmadad.io/deletion-hold"  # the karmada-system Namespace: the deletion guard is holding removals
DELETION_GUARD = "karmadad.io/deletion-guard"  # binding: by cluster, whether the removal is held, confirmed or kept
DRAINED_FROM = "karmadad.io/drained-from"  # binding: the clusters that an undrain brings it back to
DELETE_OBJECTS = "karmadad.io/delete-objects"  # Cluster: deleting it also deletes what was propagated to it
EMPTIED = "karmadad.io/emptied"  # Cluster: its UID, once the member has confirmed every one of those deletions
ADMISSION_WEBHOOKS = "karmadad.io/admission-webhooks"  # the kube-system Namespace: "off" if the host calls none
FOR_MEMBERS_PREFIX = "for-members.karmadad.io/"  # CRD, APIService: a field that only members get

CLUSTER_FINALIZER = "karmada.io/cluster-controller"
POLICY_FINALIZER = "karmada.io/propagation-policy-controller"
CLUSTER_POLICY_FINALIZER = "karmada.io/cluster-propagation-policy-controller"
BINDING_FINALIZER = "karmada.io/binding-controller"
CLUSTER_BINDING_FINALIZER = "karmada.io/cluster-resource-binding-controller"
DEPENDENCIES_FINALIZER = "karmada.io/binding-dependencies-distributor"
WORK_FINALIZER = "karmada.io/execution-controller"

NOT_READY_TAINT = "cluster.karmada.io/not-ready"
UNREACHABLE_TAINT = "cluster.karmada.io/unreachable"
READINESS_TAINTS = (NOT_READY_TAINT, UNREACHABLE_TAINT)  # these follow the Ready condition
UNSCHEDULABLE_TAINT = "cluster.karmada.io/unschedulable"
DRAIN_TAINT = "karmadad.io/drain"
