"""`profile`: the profile likelihood of one parameter."""

from ordmark.tools.profile.result import Profile
from ordmark.tools.profile.tool import profile

__all__ = ["Profile", "profile"]
