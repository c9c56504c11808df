"""Text from users, made safe to show."""


def printable(text: str) -> str:
    r"""`text` with each character that a terminal would act on, or hide, spelled out, as in `\x1b`."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
