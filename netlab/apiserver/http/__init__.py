"""Kubernetes' REST API, for kubectl and the client libraries."""
