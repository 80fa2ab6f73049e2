"""HTTP connections and URL parsing."""
