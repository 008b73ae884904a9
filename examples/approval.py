"""A large refund waits for a person, and goes on from there when they answer."""

from typing import Literal, TypedDict

from sharedgraph import START, Command, MemorySaver, StateGraph, interrupt


class Refund(TypedDict):
    amount: int
    outcome: str


def review(state: Refund) -> Command[Literal["pay", "decline"]]:
    # Only True approves. An answer such as "no" is truthy too.
    approved = state["amount"] <= 50 or interrupt(f"Refund {state['amount']} euros?") is True
    return Command(goto="pay" if approved else "decline")


# Paying has a node of its own, because a node that asks runs again from its top when it is resumed.
def pay(state: Refund):
    return {"outcome": f"paid {state['amount']} euros"}


def decline(state: Refund):
    return {"outcome": "declined"}


graph = (
    StateGraph(Refund)
    .add_node(review)
    .add_node(pay)
    .add_node(decline)
    .add_edge(START, "review")
    .compile(checkpointer=MemorySaver())
)

if __name__ == "__main__":
    for ticket, (amount, answer) in enumerate([(20, None), (400, True), (900, False)]):
        config = {"configurable": {"thread_id": ticket}}
        result = graph.invoke({"amount": amount}, config)
        for question in graph.get_state(config).interrupts:
            print(f"Ticket {ticket} asks: {question.value} The answer is {answer}.")
            result = graph.invoke(Command(resume={question.id: answer}), config)
        print(f"Ticket {ticket}: {result['outcome']}")
