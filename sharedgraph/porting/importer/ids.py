"""Makes version 5 UUIDs, which `uuid.uuid5` does several times more slowly."""

from hashlib import sha1


def uuid5(namespace: str, name: str) -> str:
    h = sha1(bytes.fromhex(namespace.replace("-", "")) + name.encode(), usedforsecurity=False).hexdigest()
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) % 4]}{h[17:20]}-{h[20:32]}"
