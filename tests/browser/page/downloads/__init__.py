"""Downloads in the page. As a package, its tests can share one page."""
