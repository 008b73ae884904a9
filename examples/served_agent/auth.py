"""Tells who is calling. A real app checks its identity provider's token here instead."""

import os
from hmac import compare_digest

from sharedgraph import Auth

auth = Auth()

# Such as "ann:KEY,bob:OTHER_KEY".
KEYS = dict(pair.split(":", 1) for pair in os.environ["API_KEYS"].split(","))


@auth.authenticate
def authenticate(headers):
    given = headers.get(b"x-api-key")
    for user, key in KEYS.items():
        if given and compare_digest(given, key.encode()):
            return user
    raise Auth.exceptions.HTTPException(401, "Send your key in the x-api-key header.")
