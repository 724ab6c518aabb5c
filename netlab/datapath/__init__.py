"""The BPF programs' owner: loading, map layouts and the agents that fill the maps."""
