"""Namespaces, netlink, cgroups, BPF and nftables. Knows nothing of Kubernetes."""
