"""`python -m nodule_tools`, which is also what `torchrun -m nodule_tools` runs."""

from nodule_tools.cli import main

raise SystemExit(main())
