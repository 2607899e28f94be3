"""Tools' reject files and failure logs: first as rows with named columns, then as bad rows or failures."""
