from intone.cli import main

main()
