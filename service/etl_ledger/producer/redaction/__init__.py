"""Keeping the values of named columns out of everything that leaves the job."""
