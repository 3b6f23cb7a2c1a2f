"""The downloader outside a browser: httpx for HTTP, and a cache folder under file locks."""
