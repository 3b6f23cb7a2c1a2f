from rwkv_web.cli import main

raise SystemExit(main())
