"""FederatedResourceQuotas: what workloads are charged, whether more fits, and what each member is assigned."""
