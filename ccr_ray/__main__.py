from ccr_ray.cli import main

main()
