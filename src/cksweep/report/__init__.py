"""Tables, reports and progress, all read from the store."""
