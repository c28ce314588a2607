__version__ = "0.2.0"
# Of the messages between a coordinator and its sites. Releases with the same number work together. A new question or
# an optional field does not raise it, since only a run that uses one is refused. Any other change of a message does.
PROTOCOL = 1


def clash(own: str, their_version: object, their_protocol: object) -> str:
    """Why this release, at `own`, cannot work with the other side. Empty if it can."""
    if their_protocol == PROTOCOL:
        return ""
    return (
        f"{own} runs fedsharc {__version__}, with protocol {PROTOCOL}, and the other side {their_version}, with "
        f"{f'protocol {their_protocol}' if their_protocol else 'none'}. Upgrade the older one"
    )
