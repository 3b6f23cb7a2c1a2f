"""One writer for each container. A writer holds one slice of one tensor at a time."""
