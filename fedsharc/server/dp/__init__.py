"""The stages under differential privacy. They ask only `Release`s, and work out all else from those."""
