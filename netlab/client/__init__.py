"""How components see the cluster: the Client interface, informers and work queues."""
