"""From a history to a decision. No HTTP and no storage: serving and replay both call this."""
