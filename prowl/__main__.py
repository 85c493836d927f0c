from prowl.cli.entry import main

main()
