from vllm_compat._cli import main

raise SystemExit(main())
