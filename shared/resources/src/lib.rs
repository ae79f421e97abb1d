//! AWS resource kinds, their graph and the planner.
