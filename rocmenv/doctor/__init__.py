"""From a machine, an environment or a log to findings."""
