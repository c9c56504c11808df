"""Which model decides: one record that all replicas follow, the commands that change it, and A/B figures."""
