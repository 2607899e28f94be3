"""How a row comes to count once in a total, though retries, parents and repairs report it again."""
