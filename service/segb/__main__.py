"""`python -m segb`."""

from segb.cli import main

if __name__ == "__main__":
    main()
