"""From files as people save them to checked, typed rows."""
