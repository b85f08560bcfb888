from leakrepro.cli.main import main

main()
