# A kind cluster that can be a host: it runs no workload controller, so templates stay templates.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        controllers: "*,bootstrapsigner,tokencleaner,-deployment,-replicaset,-statefulset,-daemonset,-job,-cronjob"
