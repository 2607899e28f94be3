"""From a job's value to the one that a column stores, the same way for both databases and for the checks."""
