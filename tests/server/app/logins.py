"""Two `Auth` objects, in which the key is the user's name. Only `strict` has handlers."""

from sharedgraph import Auth

ORGS = {"ann": "acme", "amy": "acme", "bob": "bolt"}


async def authenticate(headers):
    name = headers[b"x-api-key"].decode()
    return {"identity": name, "org_id": ORGS.get(name.partition("-")[0]), "token": f"token-of-{name}"}


plain = Auth()
plain.authenticate(authenticate)


def with_handlers(auth):
    auth.authenticate(authenticate)

    @auth.on
    async def stamp(ctx, value):
        value.setdefault("metadata", {})["org"] = ctx.user["org_id"]
        return {"org": ctx.user["org_id"]}

    @auth.on.threads.read
    async def not_archived(ctx, value):
        return {"tags": {"$contains": "open"}}

    @auth.on.threads.delete
    async def keep(ctx, value):
        return False

    @auth.on.assistants.create
    async def refuse(ctx, value):
        raise auth.exceptions.HTTPException(402, "Upgrade first.")

    @auth.on.store(actions=["put", "search", "list_namespaces"])
    async def open_all(ctx, value):
        return True

    return auth


strict = with_handlers(Auth())
