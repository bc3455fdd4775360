from .startup import launch


def main() -> int:
    return launch("xlnet_ref.cli.main")


if __name__ == "__main__":
    raise SystemExit(main())
