"""An error as the client receives it."""


class Refusal(Exception):
    def __init__(self, message, code="0A000", detail=None):
        super().__init__(message)
        self.fields = {"S": "ERROR", "C": code, "M": message, **({"D": detail} if detail else {})}


def internal(message, number, context):
    """The boxed form in which Redshift reports what failed on a compute node."""
    rule = "-" * 47
    detail = f"\n  {rule}\n  error:  {message}\n  code:      {number}\n  context:   {context}\n  {rule}\n"
    return Refusal(message, "XX000", detail)
