"""`python -m galerkin` is the `galerkin` command."""

from galerkin.cli.main import main

if __name__ == "__main__":
    main()
