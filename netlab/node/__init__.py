"""What runs on each node: the kubelet, pod wiring and the network backend."""
