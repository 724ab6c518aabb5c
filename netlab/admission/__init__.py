"""Admission policies: Gatekeeper's and Kubernetes' own, in CEL."""
