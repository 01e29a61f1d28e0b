from flexlab.cli import main

main()
