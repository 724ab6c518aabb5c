"""Policy with no kernel in it: objects to rules to identities to map entries."""
