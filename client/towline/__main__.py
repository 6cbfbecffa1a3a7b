import sys

from towline._starting import lasting_imports


def main() -> None:
    with lasting_imports():
        from towline import cli

        app = cli.application(*sys.argv[1:2])
    cli.main(app)


if __name__ == "__main__":
    main()
