//! AWS clients, error classes and the way into a cluster.
