from ordmark.cli import main

main()
