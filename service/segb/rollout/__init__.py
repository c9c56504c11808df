"""Which models serve: the stored rollout, the commands that change it, and the outcomes of a split."""
