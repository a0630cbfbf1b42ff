"""The one simulated part of a sandbox: the kubelet of every node, and the members' metrics servers.

No container runs. What a pod seems to do happens in this process's memory.
"""
