"""Why a pod is where it is, or nowhere. The terminal, the JSON and the pages all show one `Explanation`."""
