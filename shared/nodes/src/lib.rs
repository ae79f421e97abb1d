//! Notices, capacity and rotation of nodes.
