"""What the row of an unfinished task says about how to take it up again."""

from dataclasses import asdict, dataclass, field

from sharedgraph.codec import decode, encode


@dataclass(slots=True)
class CallNote:
    """One call of a graph by the task."""

    ns: str
    inputs: dict[str, str] | None = None  # A digest for each key. A subgraph that is the node has none.
    edits_seen: int = 0  # How many of the task's `edits` have reached it.
    wrote_shared: bool = False
    held: bool = False  # It has lost its place, and is only for a call with the same inputs.
    graph: list[str] = field(default_factory=list)  # A digest for each node of the graph,
    definition: str = ""  # and one of what the nodes do.
    entries: str = ""  # A digest of its scope, and of the shared entries in its input.
    receipts: str = ""  # Set in a thread that was copied: the first thread's, where its receipts are.


@dataclass(slots=True)
class Notes:
    """The notes of one task. `TaskRow.notes` holds them as JSON, without the fields that are empty."""

    entries_seen: str = ""  # A digest of the shared entries that it was given,
    entries_left: str = ""  # and of those that it read, after the writes of the graphs that it called.
    reads_seen: list[str] = field(default_factory=list)  # A digest of each of its reads of a lazy key,
    reads_left: list[str] = field(default_factory=list)  # and of the same without its graphs' `own_writes`.
    own_writes: dict[str, str] = field(default_factory=dict)  # Digests of those entries' names and values.
    answered: list[str] = field(default_factory=list)  # A digest of the interrupt of each of its answers.
    held: int = 0  # How many answers at the end have lost their place, and are only for the same interrupt.
    unanswered: str = ""  # A digest of the interrupt that was open when the thread was edited,
    answered_before: int = 0  # and how many answers the task had had by then.
    calls: list[CallNote] = field(default_factory=list)
    edits: list[list[str]] = field(default_factory=list)  # A key and its encoded update, for the graphs.
    receipt: str = ""  # Set if a copy of the thread has its shared writes pending too.
    handled: str = ""  # Its node's error, once the error handler has taken over.
    unchanged: list[str] = field(default_factory=list)  # See `TaskResult.unchanged`.

    @property
    def entries_for_calls(self) -> str:
        return self.entries_left or self.entries_seen

    def dump(self) -> str | None:
        if self == _EMPTY:
            return None
        fields = {name: value for name in self.__slots__ if (value := getattr(self, name))}
        if self.calls:
            fields["calls"] = [asdict(call) for call in self.calls]
        return encode(fields).decode()

    @classmethod
    def load(cls, text: str | None) -> "Notes":
        if text is None:
            return cls()
        fields = decode(text.encode(), "a task's notes")
        calls = [CallNote(**call) for call in fields.pop("calls", ())]
        return cls(**fields, calls=calls)


_EMPTY = Notes()
