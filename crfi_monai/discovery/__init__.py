"""Finding scans, pairing them with labels, and identifying patients and visits."""
