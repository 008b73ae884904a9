from langgraph_sdk import Auth
from logins import with_handlers

strict = with_handlers(Auth())
