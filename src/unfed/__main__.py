from unfed.cli import main

main()
