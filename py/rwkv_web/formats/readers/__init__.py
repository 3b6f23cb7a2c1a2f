"""One reader for each container. A reader parses the header, and leaves the tensors unread."""
