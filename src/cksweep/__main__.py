from cksweep.cli.main import main

raise SystemExit(main())
