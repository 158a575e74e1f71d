from fleetqueue.cli import main

main()
