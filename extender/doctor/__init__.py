"""Finding what is wrong with a scheduler configuration, and with the calls that it led to. It calls nobody."""
