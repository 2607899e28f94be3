"""A simulated month: made-up stories go through the real store, and must page just whom they say.

`world`, `scene`, `stories` and `generate` make up the month from what docs/incidents.md promises, and use nothing of
the ledger. `service` plays it to the store, and `check` compares the two.
"""
