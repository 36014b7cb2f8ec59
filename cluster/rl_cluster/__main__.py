from rl_cluster.cli import main

main()
