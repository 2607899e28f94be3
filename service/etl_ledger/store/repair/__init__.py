"""A bad row's way back in: people send it back, a repair takes it, and the repair's end settles it."""
