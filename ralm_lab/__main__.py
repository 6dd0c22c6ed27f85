from ralm_lab.cli import main

main()
