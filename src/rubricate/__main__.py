from rubricate.cli.app import main

main()
