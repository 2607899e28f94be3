"""Other tools' formats, as pure functions to events."""
