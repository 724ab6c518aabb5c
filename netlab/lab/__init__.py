"""A lab's life cycle: its state folder, its daemon, up and down."""
