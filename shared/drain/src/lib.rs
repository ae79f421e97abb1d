//! Empties Kubernetes nodes, starting successors first; knows nothing of AWS.
