"""One list of people for many doors. JetStream replicates; this package maps a store's records onto it."""
