"""Override policies: how one template becomes a different manifest for each cluster."""
