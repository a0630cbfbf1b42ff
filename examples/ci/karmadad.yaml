# The two kind clusters that the workflow creates. A push needs no host.
members:
  - name: member1
    kubeconfig: ~/.kube/config
    context: kind-member1
  - name: member2
    kubeconfig: ~/.kube/config
    context: kind-member2
