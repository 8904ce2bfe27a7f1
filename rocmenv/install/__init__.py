"""The search for a stack that resolves, the audit, and the install."""
