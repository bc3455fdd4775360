from xlnet_ref.startup import launch


def main() -> int:
    return launch("xlnet_onnx.cli")


if __name__ == "__main__":
    raise SystemExit(main())
