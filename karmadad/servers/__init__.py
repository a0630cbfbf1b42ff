"""Running etcd and Kubernetes on this machine: what the embedded host and the sandbox share."""
