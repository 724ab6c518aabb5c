"""The underlay: segments, the router and outside hosts."""
