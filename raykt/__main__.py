from raykt.cli import main

main()
