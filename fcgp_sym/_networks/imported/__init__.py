"""``fc.from_torch``: an exported graph, read operator by operator into a formula."""
