"""Tables, migrations, the batch write and reads."""
