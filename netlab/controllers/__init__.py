"""The scheduler and the controllers that turn workloads into pods and endpoints."""
