"""A run: its plan, identity, folder, record, cost and launch."""
