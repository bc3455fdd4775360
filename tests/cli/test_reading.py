import shlex

from xlnet_ref.cli.common import Parser, add_flags, from_flags
from xlnet_ref.text.readers import ReadOptions, read_labelled


def parse(line):
    parser = Parser()
    add_flags(parser, ReadOptions)
    return from_flags(ReadOptions, parser.parse_args(shlex.split(line)))


def test_everything_is_detected_by_default():
    assert parse("") == ReadOptions()


def test_options_reach_the_reader(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text('a title\nx\ta+b\t"c"\n')
    options = parse(
        "--skip-lines 1 --delimiter tab --no-header --no-quotes "
        "--text-column 3 --label-column 2 --label-separator +"
    )
    assert [(e.text, e.labels) for e in read_labelled(path, options)] == [('"c"', ("a", "b"))]
