"""Kubernetes objects as data: kinds, manifests, schemas, defaults and selectors."""
