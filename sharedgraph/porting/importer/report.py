"""What an import did."""

from dataclasses import dataclass, field

from sharedgraph.porting.wording import count_of


@dataclass
class ImportReport:
    """What an import did, or in a dry run would do. Check `ok`: a thread that fails does not raise."""

    imported: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)  # Imported before, and no further in JS since.
    failed: dict[str, str] = field(default_factory=dict)  # The reason, by thread id.
    items: int = 0
    failed_items: dict[str, str] = field(default_factory=dict)
    assistants: int = 0
    failed_assistants: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    dry_run: bool = False

    @property
    def ok(self) -> bool:
        """Whether nothing failed."""
        return not (self.failed or self.failed_items or self.failed_assistants)

    def count(self, thread_id: str, is_new: bool) -> None:
        (self.imported if is_new else self.unchanged).append(thread_id)

    def __str__(self) -> str:
        failures = {"thread": self.failed, "item": self.failed_items, "assistant": self.failed_assistants}
        written = count_of(len(self.imported), "thread")
        if self.assistants:
            written += f", {count_of(self.assistants, 'assistant')}"
        lines = [
            f"{'Would import' if self.dry_run else 'Imported'} {written} and "
            f"{count_of(self.items, 'store item')}. {len(self.unchanged):,} unchanged, "
            f"{sum(map(len, failures.values())):,} failed."
        ]
        for noun, failed in failures.items():
            by_reason: dict[str, list[str]] = {}
            for name, reason in failed.items():
                by_reason.setdefault(reason, []).append(name)
            for reason, names in by_reason.items():
                shown = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
                lines.append(f"{count_of(len(names), noun)} failed ({shown}): {reason}")
        return "\n".join([*lines, *[f"Note: {note}" for note in self.notes]])
