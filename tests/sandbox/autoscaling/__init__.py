"""Auto Scaling groups that launch and terminate instances through lifecycle hooks."""
