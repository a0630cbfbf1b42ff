"""The URLs of Karmada's aggregated API servers: the cluster proxy, search, the global proxy and nodes' metrics."""
