"""From files to tables. Each format gives its rows in chunks, so that a long file can stream."""
