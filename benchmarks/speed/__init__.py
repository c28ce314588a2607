"""Each costly step beside its peer. A side runs in a process of its own. Imports are timed only in the default run."""
