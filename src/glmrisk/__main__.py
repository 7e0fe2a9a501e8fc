from glmrisk.cli import main

main()
