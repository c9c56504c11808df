"""What each campaign asked and was answered: one record format, and two stores behind one interface."""
