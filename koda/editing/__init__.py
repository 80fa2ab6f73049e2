"""Pure text edits: matching, indentation and definition replacement."""
