"""What people do to the ledger: acknowledge, decide, purge and erase, and how that survives a restore."""
