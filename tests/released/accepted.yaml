# Changes that the comparison reports, but that break nobody: a validation rule that was only loosened, for example.
# Each key is a whole line of the test's report, so that a further change is reported again.
# Its value says why the change is safe.
? "crd/resourcebindings.work.karmada.io/v1alpha2/object/spec/placement: x-kubernetes-map-type was unset and is 'atomic'"
: &copied karmadad copies it whole from the template or the policy, so no other manager could keep a part of it.
? "crd/resourcebindings.work.karmada.io/v1alpha2/object/spec/replicaRequirements: x-kubernetes-map-type was unset and is 'atomic'"
: *copied
? "crd/resourcebindings.work.karmada.io/v1alpha2/object/spec/resource: x-kubernetes-map-type was unset and is 'atomic'"
: *copied
? "crd/clusterresourcebindings.work.karmada.io/v1alpha2/object/spec/placement: x-kubernetes-map-type was unset and is 'atomic'"
: *copied
? "crd/clusterresourcebindings.work.karmada.io/v1alpha2/object/spec/replicaRequirements: x-kubernetes-map-type was unset and is 'atomic'"
: *copied
? "crd/clusterresourcebindings.work.karmada.io/v1alpha2/object/spec/resource: x-kubernetes-map-type was unset and is 'atomic'"
: *copied
? "crd/works.work.karmada.io/v1alpha1/object/status: x-kubernetes-map-type was unset and is 'atomic'"
: Only the daemon or an agent writes it, and always whole.
