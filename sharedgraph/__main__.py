"""`python -m sharedgraph`."""

from sharedgraph.cli import main

raise SystemExit(main())
