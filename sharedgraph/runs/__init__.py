"""Ordered, recorded runs: the one mechanism under Celery's workers and an HTTP server.

A run is a row in the saver's database before its submitter hears of it. Whoever has that database can
then execute it, follow it or cancel it. A broker or a server only says when to look.

    runs = Runs(saver)
    worker = LoopWorker(runs, [GraphRunner(graph, "chat")])
    record = runs.submit(graph, "chat", {"messages": "hi"}, config)
    worker.wake(record)
    with runs.follow(record, AsyncHost()) as follower:
        while not follower.done:
            for event in await follower.read(timeout=5):
                ...

| Module | Job |
|---|---|
| `queue.py` | `Runs`: submit, cancel, and find the runs that have stalled |
| `runner.py` | `Runner`: claim one run, execute it, publish its events, end it |
| `reporting.py` | `Reporter`: what a run's chunks, result and error become. A server supplies its own |
| `following.py` | `Follower`: read a run's events from any id, in any process |
| `loop_worker.py` | `LoopWorker`: execute runs on an event loop. `deploy/celery` does the same with workers |
| `graph_call.py` | All that this package asks of the engine |
| `stopping.py`, `rollback.py` | Stop a run that is under way; remove its checkpoints |
| `storage/sql/runs.py` | `saver.runs`: the SQL, the reads (`get`, `head`, `of_thread`) and `delete` |

    pending --begin--> running --> success (also a pause), error, timeout, interrupted (cancelled)
                        ^    |
                        +----+  its process dies: the next attempt goes on from the last checkpoint

What can be relied on:

- A thread's runs begin in the order submitted, each once the one before has ended.
- Waking a run any number of times is harmless. The thread's lease lets one process execute it, and its
  `run_id` makes the engine apply its input and shared writes once.
- A run that has begun reserves its thread until it ends. A direct `invoke` or `update_state` waits.
- The thread is saved and free by the time that a reader sees the run's end.
- A reader who passes the id of its last event gets each later event once. After a crash the step in flight
  publishes again, and readers in other processes may never get the last 50 ms before it.
- The input, config and context are erased when the run ends. Events and the outcome expire later.
- Nothing here decides who may see a run, except that `submit` refuses another's thread. Before showing a
  record, compare `record.submission.scope` with the caller's.

A turn costs three transactions beyond the graph's own: submit, which waits for the disk, then begin and
end, which do not unless the run fails. Nothing polls within a process.
`storage/sql/run_watcher.py` covers other processes.
"""
