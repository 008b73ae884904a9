"""Replay the recorded traces, or record a new seed on LangGraph.js and replay that."""

import argparse
from collections import Counter
from pathlib import Path

from parity.oracle import goldens
from parity.oracle.compare import disagreement
from parity.oracle.corrections import corrected
from parity.oracle.departures import cut_short
from parity.oracle.runtime import Runtime, langgraph
from parity.oracle.scenarios import FAMILIES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m parity.oracle", description=__doc__)
    parser.add_argument(
        "--record", type=int, metavar="SEED", help="record this seed first (needs Node and npm)"
    )
    parser.add_argument(
        "--goldens", type=Path, default=goldens.FOLDER, metavar="DIR", help="where traces are kept"
    )
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only this family")
    parser.add_argument("--tag", action="append", default=[], help="only traces with this tag or id")
    parser.add_argument(
        "--async", dest="use_async", action="store_true", help="call ainvoke, astream and so on"
    )
    parser.add_argument("--langgraph", action="store_true", help="score LangGraph Python instead")
    parser.add_argument("--show", type=int, default=5, metavar="N", help="print the first N disagreements")
    args = parser.parse_args()

    families = args.family or FAMILIES
    if args.record is None:
        files = [file for file in goldens.files(args.goldens) if file.name.partition("-")[0] in families]
    else:
        files = goldens.record(args.record, families, args.goldens)
    runtime = Runtime(args.use_async, langgraph()) if args.langgraph else Runtime(args.use_async)
    traces = [t for file in files for t in goldens.load(file) if {*args.tag} <= {t["id"], *t["tags"]}]
    cuts = [cut_short(corrected(trace)) for trace in traces]
    compared = [trace for trace, _ in cuts if trace["steps"]]
    problems = [problem for trace in compared if (problem := disagreement(trace, runtime))]
    for problem in problems[: args.show]:
        print(problem, end="\n\n")
    for reason, count in Counter(reason for _, reason in cuts if reason).most_common():
        print(f"{count:5} cut short: {reason}")
    made, recorded = (sum(len(trace["steps"]) for trace in each) for each in (compared, traces))
    print(f"compared {made} of {recorded} recorded calls")
    print(f"agree {len(compared) - len(problems)}/{len(compared)}")
    return 1 if problems or not compared else 0


if __name__ == "__main__":
    raise SystemExit(main())
