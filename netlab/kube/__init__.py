"""A real Kubernetes control plane, in place of the built-in one."""
