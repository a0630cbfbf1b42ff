"""Services across clusters.

    providers' slices ─> EndpointRouter ─> an order for each member ─> EndpointWriter ─> consumers' slices

For a Push member all of that is in memory. A Pull member's order and answer go through an EndpointReport on the host,
and its agent runs the same writer.
"""
