"""`semiring-hmm tagger train | tag | evaluate`."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator

import semiring_hmm as sh

from .corpus import TaggedSentence
from .formats import FORMATS, FORMATTERS
from .layout import DEFAULT_COLUMN, Column, ColumnSelection
from .reading import DEFAULT_ENCODING, read_pairs, read_sentences
from .streams import STANDARD_STREAM, open_output
from .tagger import (
    BEAM_THRESHOLD,
    CHUNK_WORD_COUNT,
    LEXICALIZED_WORD_COUNT,
    Tagger,
    split_into_chunks,
)

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]

_FORMATS_HELP = (
    "Formats: conllu is CoNLL-U; columns is a word on each line, in any number of columns, with a "
    "blank line after each sentence; slash is a sentence of word/TAG tokens on each line; "
    "text, for tagging only, is a tokenised sentence on each line. Any of them may be gzipped. "
    "A column is an index (0 is the first, -1 the last), or a name from CoNLL-U or from a "
    "'# global.columns' line. A tagger remembers the columns that it was trained on."
)


def add_parser(subparsers: Subparsers) -> None:
    """Add the `tagger` command. Each of its actions sets `run` to its function."""
    summary = "train, run and evaluate a part-of-speech tagger"
    parser = subparsers.add_parser("tagger", help=summary, description=summary)
    actions = parser.add_subparsers(dest="action", required=True)

    train = _add_action(actions, "train", "train a tagger on tagged files", FORMATTERS)
    train.add_argument(
        "-m", "--model", "-o", "--output", required=True, help="where to save the tagger"
    )
    train.add_argument(
        "--order", type=int, choices=(2, 3), default=3, help="bigram or trigram (default: 3)"
    )
    train.add_argument(
        "--lexicalized",
        type=_parse_count,
        default=LEXICALIZED_WORD_COUNT,
        metavar="WORDS",
        help="how many frequent words get states of their own; 0 for none (default: %(default)s)",
    )
    train.set_defaults(run=_run_train)

    tag = _add_action(actions, "tag", "tag files with a trained tagger", FORMATS)
    _add_decoding_options(tag)
    tag.add_argument(
        "-o", "--output", default=STANDARD_STREAM, help="where to write (default: standard output)"
    )
    tag.add_argument(
        "--output-format", choices=FORMATTERS, help="default: that of the input, or slash for text"
    )
    tag.set_defaults(run=_run_tag)

    evaluate = _add_action(actions, "evaluate", "score a tagger on tagged files", FORMATTERS)
    _add_decoding_options(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print the figures as JSON")
    evaluate.add_argument(
        "--confusions",
        type=_parse_count,
        default=10,
        metavar="N",
        help="how many of the most frequent confusions to list (default: %(default)s)",
    )
    evaluate.set_defaults(run=_run_evaluate)


def _add_action(
    actions: Subparsers, name: str, summary: str, formats: Iterable[str]
) -> argparse.ArgumentParser:
    parser = actions.add_parser(name, help=summary, description=summary, epilog=_FORMATS_HELP)
    parser.add_argument(
        "files", nargs="*", default=[STANDARD_STREAM], metavar="FILE", help="default: -, for stdin"
    )
    parser.add_argument("--format", choices=formats, help="default: detected from the first lines")
    parser.add_argument(
        "--column",
        type=_parse_column,
        help="the tag column (default: upos, or the last if the columns have no names)",
    )
    parser.add_argument(
        "--word-column",
        type=_parse_column,
        metavar="COLUMN",
        help="the word column (default: form, or the first after any word numbers)",
    )
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="default: UTF-8")
    return parser


def _add_decoding_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model", required=True, help="a tagger saved by train")
    search = parser.add_mutually_exclusive_group()
    search.add_argument(
        "--beam",
        type=float,
        default=BEAM_THRESHOLD,
        metavar="NATS",
        help="drop states this far behind the best (default: %(default)s)",
    )
    search.add_argument("--exact", action="store_true", help="search without pruning")


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, not {text!r}")
    return int(text)


def _parse_column(text: str) -> Column:
    return int(text) if text.removeprefix("-").isdecimal() else text.lower()


def _run_train(args: argparse.Namespace) -> None:
    _check_not_input(args.model, args.files, "a training file")
    sentences = _read_tagged_files(args, ColumnSelection(args.column, args.word_column))
    tagger = Tagger.train(sentences, order=args.order, lexicalized=args.lexicalized)
    tagger.column = DEFAULT_COLUMN if args.column is None else args.column
    tagger.word_column = args.word_column
    tagger.save(args.model)
    print(f"saved {tagger!r} to {args.model}", file=sys.stderr)


def _run_tag(args: argparse.Namespace) -> None:
    _check_not_input(args.output, [args.model], "the model")
    tagger = _load_tagger(args)
    with open_output(args.output) as stream:
        for text in _generate_output(args, tagger):
            stream.write(text.encode())
            if args.output == STANDARD_STREAM:
                stream.flush()


def _generate_output(args: argparse.Namespace, tagger: Tagger) -> Iterator[str]:
    output_format, selection = args.output_format, _select_columns(args, tagger)
    for path in args.files:
        is_interactive = path == STANDARD_STREAM and sys.stdin.isatty()  # Tag each line at once.
        format = args.format or ("text" if is_interactive else None)
        sentences = read_sentences(path, format, args.encoding, selection, set(tagger.tags))
        for chunk in split_into_chunks(
            sentences, lambda s: len(s.words), 1 if is_interactive else CHUNK_WORD_COUNT
        ):
            output_format = output_format or chunk[0].format.replace("text", "slash")
            tagged = tagger.tag_sents([sentence.words for sentence in chunk])
            yield "".join(
                FORMATTERS[output_format](sentence, [tag for _, tag in pairs], selection)
                for sentence, pairs in zip(chunk, tagged, strict=True)
            )


def _run_evaluate(args: argparse.Namespace) -> None:
    tagger = _load_tagger(args)
    evaluation = tagger.evaluate(_read_tagged_files(args, _select_columns(args, tagger)))
    if args.json:
        print(json.dumps(evaluation.as_dict(args.confusions), indent=2))
    else:
        print(evaluation.format_report(args.confusions))
    unseen_tag_count = sum(
        n for (gold, _, _), n in evaluation.outcomes.items() if gold not in tagger.tags
    )
    if 2 * unseen_tag_count > evaluation.word_count:
        print(
            "warning: most gold tags are not in the tagger's tag set; is --column right?",
            file=sys.stderr,
        )


def _load_tagger(args: argparse.Namespace) -> Tagger:
    tagger = Tagger.load(args.model)
    tagger.beam = None if args.exact else sh.Beam(threshold=args.beam)
    return tagger


def _select_columns(args: argparse.Namespace, tagger: Tagger) -> ColumnSelection:
    saved_column = None if tagger.column == DEFAULT_COLUMN else tagger.column
    return ColumnSelection(
        saved_column if args.column is None else args.column,
        tagger.word_column if args.word_column is None else args.word_column,
        is_saved=args.column is None and args.word_column is None,
    )


def _read_tagged_files(
    args: argparse.Namespace, selection: ColumnSelection
) -> Iterator[TaggedSentence]:
    for path in args.files:
        yield from read_pairs(path, args.format, args.encoding, selection)


def _check_not_input(target: str, sources: Iterable[str], role: str) -> None:
    if os.path.isfile(target) and any(
        os.path.isfile(source) and os.path.samefile(source, target) for source in sources
    ):
        raise ValueError(f"the output {target} is {role}; expected a different path")
