"""The kinds of file that hold examples: text, JSON rows, binidx, and the page's export of chats."""
