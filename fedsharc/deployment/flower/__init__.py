"""Every use of a name that Flower does not promise to keep. Tests on real processes and the version pin guard them."""
