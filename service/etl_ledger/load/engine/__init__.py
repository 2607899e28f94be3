"""What every load pattern does with its rows: check, shape, write and report them."""
