"""Services in a node's packet filter, as kube-proxy puts them there."""
