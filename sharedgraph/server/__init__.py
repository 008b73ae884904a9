"""Serves a project's graphs over the protocol of LangGraph's Agent Server.

A request passes `guards.py`, is authenticated in `app.py`, and reaches a function in `routes/`. A run is
recorded and executed by `sharedgraph.runs`. Its events are encoded once, and each stream follows its log.

| Module | Job |
|---|---|
| `app.py` | `AgentServer`: the ASGI app, its start and its drain |
| `process.py` | That app as a process of its own, on uvicorn |
| `guards.py` | The `Host`, `Origin` and loopback checks, and CORS |
| `auth.py` | `Auth`: the handlers that users register |
| `access.py` | `Caller`: every rule about what a user may see and set |
| `service.py` | `Service`: the database, the graphs, and who executes runs |
| `request.py`, `bodies.py`, `responses.py`, `errors.py` | Read and check a request; answer it |
| `lookup.py` | Find the thread, run or assistant that a request names, if it is the caller's |
| `configuring.py` | The graph and the config for a request |
| `submitting.py`, `runner.py` | Turn a request into a recorded run; turn that into a call of a graph |
| `run_stream.py` | The events of the protocol that has one stream for each run |
| `thread_stream.py`, `message_events.py` | The events of the thread protocol |
| `routes/` | One module for each part of the API |
"""
