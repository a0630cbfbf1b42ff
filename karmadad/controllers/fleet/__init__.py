"""The members as the host knows them: their Cluster objects, from joining to leaving."""
